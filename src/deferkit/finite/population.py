"""Weighted cases, and the distribution of (x, y, m) from which they are drawn."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deferkit.core.errors import require


@dataclass(frozen=True, eq=False)
class Labelled:
    """Cases without the expert's answers. `columns` are their points' places in a class's table.

    Weights are counts in a sample and probabilities in a population, so one learner serves both.
    """

    columns: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Answered(Labelled):
    answers: np.ndarray

    @property
    def expert_wrong(self) -> np.ndarray:
        return self.answers != self.labels

    def first(self, count: int) -> "Answered":
        return Answered(
            self.columns[:count], self.labels[:count], self.weights[:count], self.answers[:count]
        )

    def without_answers(self) -> Labelled:
        return Labelled(self.columns, self.labels, self.weights)


@dataclass(frozen=True, eq=False)
class Population(Answered):
    """Every possible (point, label, expert's answer), weighted by its probability."""

    points: tuple[str, ...]

    @classmethod
    def from_outcomes(
        cls, points: Sequence[str], outcomes: Iterable[tuple[str, int, int, float]]
    ) -> "Population":
        """Each outcome is (point, label, answer, probability)."""
        column_of = {point: column for column, point in enumerate(points)}
        possible = []
        for point, label, answer, probability in outcomes:
            require(point in column_of, f"An outcome names {point!r}, which is not a point.")
            require(
                all(isinstance(each, int | np.integer) and each >= 0 for each in (label, answer)),
                f"At {point}, the label and the answer must be whole numbers from 0 up.",
            )
            require(probability >= 0, f"At {point}, {probability} is not a probability.")
            if probability > 0:
                possible.append((column_of[point], label, probability, answer))
        total = sum(outcome[2] for outcome in possible)
        require(abs(total - 1) < 1e-6, f"The probabilities must sum to 1, not {total:g}.")
        columns, labels, weights, answers = map(np.array, zip(*possible, strict=True))
        return cls(columns, labels, weights / total, answers, tuple(points))

    @cached_property
    def point_masses(self) -> np.ndarray:
        return np.bincount(self.columns, self.weights, minlength=len(self.points))

    def draw(
        self, count: int, random: np.random.Generator, region: np.ndarray | None = None
    ) -> Answered:
        """Independent answered cases, from within a region (a mask of points) if one is given."""
        weights = self.weights if region is None else self.weights * region[self.columns]
        cumulative = weights.cumsum()
        require(cumulative[-1] > 0, "No case can fall in this region.")
        rows = cumulative.searchsorted(random.random(count) * cumulative[-1], side="right")
        return Answered(self.columns[rows], self.labels[rows], np.ones(count), self.answers[rows])

    def draw_labelled(self, count: int, random: np.random.Generator) -> Labelled:
        """Independent cases that cost no answers, tallied so that any count is as cheap."""
        counts = random.multinomial(count, self.weights)
        seen = counts > 0
        return Labelled(self.columns[seen], self.labels[seen], counts[seen].astype(float))
