"""The simulated experts, each of whom is strong on some part of the cases."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.large_arrays import chunk_by_chunk
from deferkit.core.streams import stream
from deferkit.experts.base import SimulatedExpert, chance, draw_from, right_where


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
        return _guessing_unless(known, cases, classes, seed)


@dataclass(frozen=True, kw_only=True)
class SubclassExpert(SimulatedExpert):
    """Simulated: right on some subclasses, and uniform over all classes otherwise.

    It follows Hemmer et al. (2023).

    Args:
        known: How many subclasses the expert knows. They are drawn from the seed.
    """

    known: int = 60

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        require(
            dataset.subclasses,
            "expert=subclass needs data with subclasses, and this data has none. Use "
            "data=cifar100_superclasses, or expert=class_subset.",
        )
        every = sorted(set(dataset.subclasses.values()))
        require(
            0 <= self.known <= len(every),
            f"expert.known is {self.known}, but this data has {len(every)} subclasses. Choose it "
            f"from 0 to {len(every)}.",
        )
        known = stream(seed, "expert", "subclasses").permutation(every)[: self.known]
        is_known = np.isin([dataset.subclasses[case] for case in cases.ids], known)
        return _guessing_unless(is_known, cases, len(dataset.classes), seed)


def _guessing_unless(known: np.ndarray, cases: Cases, classes: int, seed: int) -> np.ndarray:
    return np.where(known, cases.labels, (chance(cases, seed) * classes).astype(np.int64))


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
        for accuracy in (self.accuracy, self.accuracy_elsewhere):
            require(0 <= accuracy <= 1, "An expert's accuracy is from 0 to 1.")

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        require(cases.inputs.ndim == 2, "expert=half_space needs data=half_spaces.")
        is_own = sides(cases.inputs, dataset.train.inputs, seed)[0]
        accuracy = np.where(is_own, self.accuracy, self.accuracy_elsewhere)
        right = chance(cases, seed, "slip") < accuracy
        return right_where(right, cases, len(dataset.classes), seed)


def sides(inputs: np.ndarray, train: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each case is the expert's, and its label if not. Each plane cuts off 20 to 80%."""
    generator = stream(seed, "planes")
    normals = generator.uniform(-1, 1, (2, inputs.shape[1]))
    fractions = generator.uniform(0.2, 0.8, 2)
    first = np.quantile(train @ normals[0], fractions[0])
    second = np.quantile(train[train @ normals[0] <= first] @ normals[1], fractions[1])
    return inputs @ normals[0] > first, inputs @ normals[1] > second


@dataclass(frozen=True, kw_only=True)
class RegionExpert(SimulatedExpert):
    """Simulated: right on the cases that lie furthest along a direction, and wrong on the rest.

    Args:
        direction: `brightness` is the mean of the inputs, `colour` is red minus blue, and `random`
            is drawn from the seed.
        share: The fraction of the training cases on which the expert is right.
        noise: The probability that a case is treated as lying on the other side.
    """

    direction: Literal["brightness", "colour", "random"] = "brightness"
    share: float = 0.5
    noise: float = 0.0

    def __post_init__(self) -> None:
        require(0 < self.share < 1, "expert.share must lie between 0 and 1.")
        require(0 <= self.noise <= 1, "expert.noise must be from 0 to 1.")

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        normal = self._normal(cases.inputs.shape[1:], seed)
        boundary = np.quantile(_project(dataset.train.inputs, normal), 1 - self.share)
        inside = _project(cases.inputs, normal) > boundary
        flipped = chance(cases, seed, "noise") < self.noise
        return right_where(inside != flipped, cases, len(dataset.classes), seed)

    def _normal(self, shape: tuple[int, ...], seed: int) -> np.ndarray:
        if self.direction == "random":
            return stream(seed, "expert", "direction").normal(size=shape)
        if self.direction == "brightness":
            return np.ones(shape)
        require(
            len(shape) == 3 and shape[0] == 3,
            "expert.direction=colour needs colour images. Choose brightness or random.",
        )
        return np.ones(shape) * np.array([1.0, 0.0, -1.0])[:, None, None]


def _project(inputs: np.ndarray, normal: np.ndarray) -> np.ndarray:
    return chunk_by_chunk(lambda chunk: [np.tensordot(chunk, normal, normal.ndim)], inputs)[0]
