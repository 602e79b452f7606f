"""A table's own columns, as the expert model sees them."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from deferkit.deferral.fitted_buffers import FittedBuffers
from deferkit.formulas.summary import DEVIATION

_MOST_COLUMNS = 128
# A team's weights take memory by the square of their number.
_MOST_COVARIANCES = 1 << 18
_FEWEST_COLUMNS = 16


class Columns(FittedBuffers):
    """Principal components blur a rare category and mix the inputs, so these are kept apart."""

    places: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("places", torch.zeros(0, dtype=torch.long))
        self.register_buffer("centre", torch.zeros(0))
        self.register_buffer("scale", torch.zeros(0))

    @classmethod
    def of(cls, inputs: np.ndarray, experts: int) -> Self:
        """The columns that vary most. Numbers come before flags, and rare flags last."""
        lowest, highest = inputs.min(axis=0), inputs.max(axis=0)
        is_flag = ((inputs == lowest) | (inputs == highest)).all(axis=0)
        scale = np.where(is_flag, highest - lowest, inputs.std(axis=0) / DEVIATION)
        spread = (inputs.std(axis=0) / np.maximum(scale, 1e-6)).round(3)
        most = int(np.clip((_MOST_COVARIANCES / experts) ** 0.5, _FEWEST_COLUMNS, _MOST_COLUMNS))
        places = np.sort(np.argsort(-spread, kind="stable")[: min(most, (spread > 0).sum())])
        columns = cls()
        columns.places = torch.tensor(places)
        columns.centre = torch.tensor(inputs.mean(axis=0)[places]).float()
        columns.scale = torch.tensor(scale[places]).float()
        return columns
