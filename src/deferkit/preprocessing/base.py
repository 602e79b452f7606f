"""What every way of turning a user's rows into a network's inputs provides."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from deferkit.sheets.sheet import Sheet

PREPROCESSING_FORMAT = 1


class Preprocessor(ABC):
    id_column: str | None

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The columns that `transform` needs."""

    @abstractmethod
    def transform(self, sheet: "Sheet") -> np.ndarray:
        """An input for each row, as in training."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain values, from which `deferkit.preprocessing.restoring.restore` makes this again."""
