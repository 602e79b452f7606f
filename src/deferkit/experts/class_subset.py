"""A simulated expert who knows some classes and guesses on the rest."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.experts.base import SimulatedExpert, chance


@dataclass(frozen=True, kw_only=True)
class ClassSubsetExpert(SimulatedExpert):
    """Simulated: right on some classes, and uniform over all classes otherwise.

    Args:
        k: How many classes the expert knows. None means half of them.
        first: The position of the first of them.
    """

    k: int | None = 5
    first: int = 0

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        classes = len(dataset.classes)
        k = classes // 2 if self.k is None else self.k
        require(
            min(k, self.first) >= 0 and self.first + k <= classes,
            f"The expert cannot know {k} classes from class {self.first} on: this data has "
            f"{classes}. Choose expert.k from 0 to {max(0, classes - self.first)}.",
        )
        known = (cases.labels >= self.first) & (cases.labels < self.first + k)
        return np.where(known, cases.labels, (chance(cases, seed) * classes).astype(np.int64))
