"""Answers as (case, expert, answer) triples, so that cost follows their number."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

NO_ANSWER = -1


@dataclass(frozen=True, eq=False)
class Answers:
    """What some experts said about some cases, in order of case and then of expert.

    Args:
        shape: The number of cases and the number of experts, answered or not.
        rows: The position of each answer's case.
        experts: The position of its expert.
        values: The position of the class that was given.
        rounds: The round of queries that chose it, or 0 if none did.

    Example:
        >>> answers = Answers.of((1000, 300), rows=[7, 2], experts=[250, 0], values=[1, 0])
        >>> len(answers), answers.rows.tolist()
        (2, [2, 7])
        >>> int(answers.take([7]).dense()[0, 250])
        1
    """

    shape: tuple[int, int]
    rows: np.ndarray
    experts: np.ndarray
    values: np.ndarray
    rounds: np.ndarray

    @classmethod
    def of(
        cls,
        shape: tuple[int, int],
        rows: Any = (),
        experts: Any = 0,
        values: Any = (),
        rounds: Any = 0,
    ) -> Self:
        """From triples in any order. One number stands for all."""
        given = (np.asarray(column, dtype=np.int64) for column in (rows, experts, values, rounds))
        columns = np.broadcast_arrays(*given)
        order = np.lexsort((columns[1], columns[0]))
        return cls(shape, *(column[order] for column in columns))

    @classmethod
    def from_columns(cls, columns: Iterable[np.ndarray]) -> Self:
        """From a column for each expert, with `NO_ANSWER` in the gaps, read one at a time."""
        parts = []
        for expert, column in enumerate(columns):
            rows = np.flatnonzero(column != NO_ANSWER)
            parts.append((rows, np.full(len(rows), expert), column[rows]))
        return cls.of((len(column), len(parts)), *map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.rows)

    def plus(self, other: Self) -> Self:
        """Both sets of answers about the same cases."""
        pairs = zip(self._columns, other._columns, strict=True)
        return self.of(self.shape, *map(np.concatenate, pairs))

    def then(self, other: Self) -> Self:
        """The answers about these cases, followed by the other's cases."""
        shape = self.shape[0] + other.shape[0], self.shape[1]
        later = type(self)(shape, other.rows + self.shape[0], *other._columns[1:])
        return later.plus(self)

    def where(self, kept: np.ndarray) -> Self:
        return type(self)(self.shape, *(column[kept] for column in self._columns))

    def take(self, cases: Any) -> Self:
        """The answers about the cases at these positions, which are numbered anew."""
        starts, ends = (np.searchsorted(self.rows, cases, side) for side in ("left", "right"))
        rows = np.repeat(np.arange(len(starts)), ends - starts)
        places = np.arange(len(rows)) + (ends - np.cumsum(ends - starts))[rows]
        rest = (column[places] for column in self._columns[1:])
        return type(self)((len(starts), self.shape[1]), rows, *rest)

    def at(self, rows: np.ndarray, experts: np.ndarray | int) -> np.ndarray:
        """The answer of each pair of case and expert, or `NO_ANSWER`."""
        keys = np.append(self.rows * self.shape[1] + self.experts, np.iinfo(np.int64).max)
        wanted = np.asarray(rows) * self.shape[1] + experts
        places = np.searchsorted(keys, wanted)
        return np.where(keys[places] == wanted, np.append(self.values, 0)[places], NO_ANSWER)

    def dense(self, values: Any = None, fill: Any = NO_ANSWER) -> np.ndarray:
        """A (cases, experts) array of the answers, or of other values that go with them."""
        table = np.full(self.shape, fill)
        table[self.rows, self.experts] = self.values if values is None else values
        return table

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.rows, self.experts, self.values, self.rounds


class AnswersBySplit(Mapping[str, np.ndarray]):
    """Holds triples, and reads as a mapping of (cases, experts) arrays."""

    def __init__(self, triples: dict[str, Answers]) -> None:
        self.triples = triples

    def __getitem__(self, split: str) -> np.ndarray:
        return self.triples[split].dense()

    def __iter__(self) -> Iterator[str]:
        return iter(self.triples)

    def __len__(self) -> int:
        return len(self.triples)
