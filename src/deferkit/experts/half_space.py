"""The simulated expert of `data=half_spaces`."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.streams import stream
from deferkit.experts.base import SimulatedExpert, chance, right_where


@dataclass(frozen=True, kw_only=True)
class HalfSpaceExpert(SimulatedExpert):
    """Simulated: strong on the side of a plane where no classifier can do better than chance.

    Args:
        accuracy: On that side.
        accuracy_elsewhere: On the other.
    """

    accuracy: float = 1.0
    accuracy_elsewhere: float = 0.7

    def __post_init__(self) -> None:
        fractions = self.accuracy, self.accuracy_elsewhere
        require(
            all(0 <= fraction <= 1 for fraction in fractions),
            "An expert's accuracy is from 0 to 1.",
        )

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        require(cases.inputs.ndim == 2, "expert=half_space needs data=half_spaces.")
        is_own = sides(cases.inputs, dataset.train.inputs, seed)[0]
        right = chance(cases, seed, "slip") < np.where(
            is_own, self.accuracy, self.accuracy_elsewhere
        )
        return right_where(right, cases, len(dataset.classes), seed)


def sides(inputs: np.ndarray, train: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each case is the expert's, and its label if not. Each plane cuts off 20 to 80%."""
    generator = stream(seed, "planes")
    normals, fractions = (
        generator.uniform(-1, 1, (2, inputs.shape[1])),
        generator.uniform(0.2, 0.8, 2),
    )
    first = np.quantile(train @ normals[0], fractions[0])
    second = np.quantile(train[train @ normals[0] <= first] @ normals[1], fractions[1])
    return inputs @ normals[0] > first, inputs @ normals[1] > second
