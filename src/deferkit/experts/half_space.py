"""The simulated expert of `data=half_spaces`."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.half_spaces import sides
from deferkit.experts.base import SimulatedExpert, chance, right_where


@dataclass(frozen=True, kw_only=True)
class HalfSpaceExpert(SimulatedExpert):
    """Simulated: strong on the side of a plane where no classifier can do better than chance.

    Args:
        accuracy: On that side.
        accuracy_elsewhere: On the other.

    Example:
        >>> from deferkit.data import HalfSpaces
        >>> HalfSpaceExpert().answers(HalfSpaces().load(0), "test", seed=0).shape
        (5000, 1)
    """

    accuracy: float = 1.0
    accuracy_elsewhere: float = 0.7

    def __post_init__(self) -> None:
        shares = self.accuracy, self.accuracy_elsewhere
        require(all(0 <= share <= 1 for share in shares), "An expert's accuracy is from 0 to 1.")

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        require(cases.inputs.ndim == 2, "expert=half_space needs data=half_spaces.")
        is_own = sides(cases.inputs, dataset.train.inputs, seed)[0]
        right = chance(cases, seed, "slip") < np.where(
            is_own, self.accuracy, self.accuracy_elsewhere
        )
        return right_where(right, cases, len(dataset.classes), seed)
