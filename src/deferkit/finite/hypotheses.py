"""A finite hypothesis class as a table: a hypothesis a row, a named point a column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deferkit.core.errors import require

UNDEFINED = -1
UNDEFINED_MARK = "*"


@dataclass(frozen=True, eq=False)
class HypothesisClass:
    """Total or partial, binary or multiclass.

    `table[h, x]` is a label from 0 up, or `UNDEFINED`, which differs from every label and so is
    always an error. Repeated rows are kept, and count twice when ties are broken.
    """

    table: np.ndarray
    points: tuple[str, ...]

    def __post_init__(self) -> None:
        table = np.asarray(self.table)
        require(
            table.ndim == 2 and table.size,
            "A class needs a table of at least one hypothesis (row) and one point (column).",
        )
        require(
            table.dtype.kind in "biu" and table.min() >= UNDEFINED,
            f"Labels must be whole numbers from 0 up, or {UNDEFINED} for undefined.",
        )
        require(
            len(self.points) == len(set(self.points)) == table.shape[1],
            f"The table has {table.shape[1]} columns. Give each a name of its own.",
        )
        # A read-only copy, so that the cached properties stay true.
        table = table.astype(np.int64)
        table.flags.writeable = False
        object.__setattr__(self, "table", table)
        object.__setattr__(self, "points", tuple(self.points))

    @classmethod
    def from_rows(
        cls, rows: Iterable[Iterable[int | str]], points: Sequence[str] | None = None
    ) -> "HypothesisClass":
        """Read rows such as `[0, 2, "*"]` or `"02*"`. Points are named x1, x2… unless given."""
        table = [[_label(cell) for cell in row] for row in rows]
        require(table, "A class needs at least one hypothesis.")
        names = numbered_points(len(table[0])) if points is None else tuple(points)
        for number, row in enumerate(table, start=1):
            require(
                len(row) == len(names),
                f"Hypothesis {number} has {len(row)} labels for {len(names)} points. "
                f"Give one for each point, with {UNDEFINED_MARK} where it is undefined.",
            )
        return cls(np.array(table, dtype=np.int64), names)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def is_total(self) -> bool:
        return bool(self.table.min() > UNDEFINED)

    @cached_property
    def label_count(self) -> int:
        return max(2, int(self.table.max()) + 1)

    @cached_property
    def labels(self) -> frozenset[int]:
        """The labels that some hypothesis gives."""
        return frozenset(np.unique(self.table).tolist()) - {UNDEFINED}

    @cached_property
    def distinct(self) -> "HypothesisClass":
        """The same class without its repeated rows."""
        return self.take(first_occurrences(self.table))

    def take(self, rows: np.ndarray) -> "HypothesisClass":
        return HypothesisClass(self.table[rows], self.points)

    def mistakes(self, columns: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each hypothesis (row) gets each case (column) wrong."""
        return self.table.take(columns, axis=1) != labels

    def disagreement(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Whether, at each point, two of these hypotheses differ."""
        members = self.table[rows]
        return (members != members[:1]).any(axis=0)

    def require_points(self, points: tuple[str, ...], role: str) -> None:
        require(
            self.points == points,
            f"The {role} are defined on other points. Give the same points, in the same order.",
        )

    def require_total_binary(self, role: str) -> None:
        require(
            self.is_total and self.label_count == 2, f"The {role} must be 0 or 1 at every point."
        )


def numbered_points(count: int) -> tuple[str, ...]:
    return tuple(f"x{number}" for number in range(1, count + 1))


def narrowed(table: np.ndarray) -> np.ndarray:
    """The table in the smallest signed type that holds it, row by row in memory."""
    return np.ascontiguousarray(table, dtype=np.min_scalar_type(-int(table.max(initial=0)) - 1))


def first_occurrences(table: np.ndarray) -> np.ndarray:
    """The positions, in order, of the rows that repeat no earlier row."""
    small = narrowed(table)
    # Sorting each row as one string of bytes is many times faster than `unique(axis=0)`.
    rows = small.view(np.dtype((np.void, small.shape[1] * small.itemsize))).ravel()
    return np.sort(np.unique(rows, return_index=True)[1])


def _label(cell: int | str) -> int:
    text = str(int(cell) if isinstance(cell, bool | np.bool_) else cell).strip()
    if text == UNDEFINED_MARK:
        return UNDEFINED
    require(
        text.isdecimal(),
        f"{cell!r} is not a label. Use whole numbers from 0 up, or {UNDEFINED_MARK} for undefined.",
    )
    return int(text)
