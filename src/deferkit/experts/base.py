"""What every expert provides."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from deferkit.core.answers import Answers
from deferkit.core.cases import Cases, Dataset
from deferkit.core.components import Component
from deferkit.core.streams import case_uniforms


@dataclass(frozen=True, kw_only=True)
class Expert(Component):
    """One expert or several. A field called `root` is left out of a run's identity.

    Example:
        >>> from deferkit.data import Interval
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Flawless(Expert):
        ...     def answers(self, dataset, split, seed):
        ...         return dataset.split(split).labels[:, None]
        >>> len(Flawless().triples(Interval(cases=100).load(0), "test", seed=0))
        25
    """

    @abstractmethod
    def answers(self, dataset: Dataset, split: str, seed: int) -> np.ndarray:
        """An (N, E) array of classes, with `NO_ANSWER` where an expert has none to give."""

    def triples(self, dataset: Dataset, split: str, seed: int) -> Answers:
        """The same answers. Override it if there are many experts, who each answer a few cases."""
        return Answers.from_columns(self.answers(dataset, split, seed).T)

    def names(self, dataset: Dataset) -> tuple[str, ...]:
        """A name for each column of `answers`."""
        return ("expert",)

    def fingerprint(self) -> str:
        """A digest of any files that the answers come from."""
        return ""

    def covers(self, cases: Cases) -> np.ndarray:
        """Which cases belong in a study of this expert."""
        return np.ones(len(cases), dtype=bool)


@dataclass(frozen=True, kw_only=True)
class SimulatedExpert(Expert):
    """One expert whose answers are computed from the cases and the seed.

    Example:
        >>> from deferkit.data import Interval
        >>> @dataclass(frozen=True, kw_only=True)
        ... class CoinTosser(SimulatedExpert):
        ...     def simulate(self, dataset, cases, seed):
        ...         return (chance(cases, seed) < 0.5).astype(int)
        >>> CoinTosser().answers(Interval(cases=100).load(0), "test", seed=0).shape
        (25, 1)
    """

    @abstractmethod
    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        """An answer for each case. Draw with `chance`, so that it depends on no other case."""

    def answers(self, dataset: Dataset, split: str, seed: int) -> np.ndarray:
        return self.simulate(dataset, dataset.split(split), seed)[:, None]


def chance(cases: Cases, seed: int, purpose: str = "answer") -> np.ndarray:
    """A uniform draw for each case, fixed by the seed and the case's id.

    Args:
        cases: The cases to draw for.
        seed: The run's seed.
        purpose: Draws for different purposes are independent.
    """
    return case_uniforms(cases.keys, seed, "expert", purpose)


def right_where(right: np.ndarray, cases: Cases, classes: int, seed: int) -> np.ndarray:
    """The label where `right` holds, and any other class elsewhere."""
    offset = 1 + (chance(cases, seed) * (classes - 1)).astype(np.int64)
    return np.where(right, cases.labels, (cases.labels + offset) % classes)


def draw_from(weights: np.ndarray, cases: Cases, seed: int) -> np.ndarray:
    """A class for each case, in proportion to its row of `weights`."""
    cumulative = np.cumsum(weights, axis=1)
    return (cumulative <= chance(cases, seed)[:, None] * cumulative[:, -1:]).sum(axis=1)
