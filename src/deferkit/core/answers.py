"""Answers as (case, expert, answer) triples, so that cost follows their number."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

NO_ANSWER = -1
# Asked, but gave no class. The case then falls back to the model.
ABSTAINED = -2
# Known to be wrong, but not how.
WRONG = -3
_FEW_EXPERTS = 16


@dataclass(frozen=True, eq=False)
class Answers:
    """What some experts said about some cases, in order of case and then of expert.

    A pool of reviewers counts as one expert, who may have answered a case several times.

    Args:
        shape: The number of cases and the number of experts, answered or not.
        rows: The position of each answer's case.
        experts: The position of its expert.
        values: The position of the class that was given, `ABSTAINED` or `WRONG`.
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

    def at(self, rows: np.ndarray, experts: np.ndarray | int, skip: Any = 0) -> np.ndarray:
        """The answer of each pair of case and expert, after `skip` others, or `NO_ANSWER`."""
        keys = np.append(self.rows * self.shape[1] + self.experts, np.iinfo(np.int64).max)
        wanted = np.asarray(rows) * self.shape[1] + experts
        places = np.minimum(np.searchsorted(keys, wanted) + skip, len(self))
        return np.where(keys[places] == wanted, np.append(self.values, 0)[places], NO_ANSWER)

    def dense(self, values: Any = None, fill: Any = NO_ANSWER) -> np.ndarray:
        """A (cases, experts) array of each pair's first answer, or of a value that goes with it."""
        table = np.full(self.shape, fill)
        given = np.broadcast_to(self.values if values is None else values, len(self))
        first = repeats(self.rows, self.experts) == 0
        table[self.rows[first], self.experts[first]] = given[first]
        return table

    def compact(self) -> np.ndarray:
        """`dense`, in the fewest bytes, since a large team's table is mostly gaps."""
        return self.dense(fill=np.int16(NO_ANSWER) if self.shape[1] > _FEW_EXPERTS else NO_ANSWER)

    @property
    def _columns(self) -> tuple[np.ndarray, ...]:
        return self.rows, self.experts, self.values, self.rounds


def repeats(rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
    """For each pair of case and expert, how many equal pairs come directly before it."""
    places = np.arange(len(rows))
    is_new = (np.diff(rows, prepend=-1) != 0) | (np.diff(experts, prepend=-1) != 0)
    return places - np.maximum.accumulate(places * is_new)


def answer_names(classes: tuple[str, ...]) -> tuple[str, ...]:
    """How files write each answer. `WRONG`, `ABSTAINED` and `NO_ANSWER` index it from the end."""
    return (*classes, "(wrong)", "(abstained)", "")


class AnswersBySplit(Mapping[str, np.ndarray]):
    """Holds triples, and reads as a mapping of (cases, experts) arrays."""

    def __init__(self, triples: dict[str, Answers]) -> None:
        self.triples = triples

    def __getitem__(self, split: str) -> np.ndarray:
        return self.triples[split].compact()

    def __iter__(self) -> Iterator[str]:
        return iter(self.triples)

    def __len__(self) -> int:
        return len(self.triples)
