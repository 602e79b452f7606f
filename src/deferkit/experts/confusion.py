"""A simulated expert who answers by a confusion matrix."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.experts.base import SimulatedExpert, draw_from


@dataclass(frozen=True, kw_only=True)
class ConfusionExpert(SimulatedExpert):
    """Simulated: answers by a confusion matrix.

    Args:
        matrix: `matrix[y][m]` is the probability of answering m when the label is y.
        accuracy: Without a matrix, the expert has this accuracy on every class and errs evenly.
    """

    matrix: tuple[tuple[float, ...], ...] | None = None
    accuracy: float = 0.8

    def __post_init__(self) -> None:
        require(0 <= self.accuracy <= 1, "expert.accuracy must be from 0 to 1.")
        for index, row in enumerate(self.matrix or ()):
            require(
                min(row, default=-1) >= 0 and abs(sum(row) - 1) < 1e-3,
                f"Row {index} of expert.matrix must hold probabilities that sum to 1, but it is "
                f"{row}.",
            )

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        classes = len(dataset.classes)
        if self.matrix is None:
            matrix = np.full((classes, classes), (1 - self.accuracy) / (classes - 1))
            np.fill_diagonal(matrix, self.accuracy)
        else:
            require(
                {len(self.matrix), *map(len, self.matrix)} == {classes},
                f"expert.matrix needs {classes} rows and {classes} columns, one for each class.",
            )
            matrix = np.array(self.matrix)
        return draw_from(matrix[cases.labels], cases, seed)
