"""The simulated expert of the interval study."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.experts.base import SimulatedExpert, right_where


@dataclass(frozen=True, kw_only=True)
class IntervalExpert(SimulatedExpert):
    """Simulated: right up to the boundary and wrong above it.

    Args:
        boundary: A value of the data's one feature.
    """

    boundary: float = 0.3

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        require(
            cases.inputs.shape[1:] == (1,),
            "expert=interval needs data with one feature. Use data=interval or expert=region.",
        )
        return right_where(cases.inputs[:, 0] <= self.boundary, cases, len(dataset.classes), seed)
