"""What a file shows about how it writes numbers and dates, and what training showed.

Every chunk of a file shares one `Conventions`, so a cell means the same however the file is read.
"""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from deferkit.sheets.dates import shows_day_first
from deferkit.sheets.numbers import Notation, shown_mark

_SAMPLE_ROWS = 5000
_CELLS_READ = 300
# For each thing that a column can show: the cells that might, and what reads it from them.
_SIGNS: dict[str, tuple[str, Callable[[list[str]], Any]]] = {
    "mark": (r"\d[.,]|[.,]\d", shown_mark),
    "day_first": (r"^\s*(?:[1-3]\d[-/.]|\d\d?[-/.] ?[1-3]\d[-/.])", shows_day_first),
}

# By column: its `mark`, whether `points_may_group`, `day_first`, and a duration's `unit`.
Learnt = Mapping[str, Mapping[str, Any]]


class Conventions:
    def __init__(self, first_rows: pa.Table, separator: str | None = None) -> None:
        self._sample, self.separator = first_rows.slice(0, _SAMPLE_ROWS), separator
        self._shown: dict[str, dict[str, Any]] = {sign: {} for sign in _SIGNS}
        self._common: dict[str, Any] = {}
        self._is_whole: list[bool] = []
        self.learnt: Learnt = {}
        self.whole_file: Callable[[], Iterable[pa.Table]] = lambda: (
            first_rows.slice(start, _SAMPLE_ROWS)
            for start in range(0, len(first_rows), _SAMPLE_ROWS)
        )

    def knowing(self, learnt: Learnt) -> Self:
        """The same file, with training's ways to settle what it leaves open."""
        known = copy.copy(self)
        known.learnt, known._common = learnt, {}
        return known

    def notation(self, column: str) -> Notation:
        mark, learnt = self._settled("mark", column), self.learnt.get(column, {})
        may_group = self.separator == ";" or (self.separator == "\t" and mark == ",")
        if may_group and not learnt.get("points_may_group", True):
            # Training's file had commas between its cells, so this one is from another locale.
            mark = self._own("mark", column) or self._of_the_file("mark")[0]
        return Notation(mark, may_group)

    def day_first(self, column: str) -> bool | None:
        return self._settled("day_first", column)

    def look_further(self) -> bool:
        """Read the rest of the file for what its first rows leave open. False if that is done."""
        if self._is_whole:
            return False
        self._is_whole.append(True)
        for block in self.whole_file():
            for sign, shown in self._shown.items():
                for name in block.column_names:
                    if self._own(sign, name) is None:
                        shown[name] = _shown_by(block[name], sign)
        self._common.clear()
        return True

    def _settled(self, sign: str, column: str) -> Any:
        """By the column's own cells, or else as in training, or else by the other columns."""
        if (own := self._own(sign, column)) is not None:
            return own
        common, is_unlike_training = self._of_the_file(sign)
        learnt = self.learnt.get(column, {}).get(sign)
        return common if learnt is None or is_unlike_training else learnt

    def _of_the_file(self, sign: str) -> tuple[Any, bool]:
        """What all the columns that show anything show, and whether one differs from training."""
        if sign not in self._common:
            shown = {name: self._own(sign, name) for name in self._sample.column_names}
            shown = {name: value for name, value in shown.items() if value is not None}
            before = (
                self.learnt.get(name, {}).get(sign) not in (None, v) for name, v in shown.items()
            )
            values = set(shown.values())
            self._common[sign] = values.pop() if len(values) == 1 else None, any(before)
        return self._common[sign]

    def _own(self, sign: str, column: str) -> Any:
        if column not in self._shown[sign]:
            self._shown[sign][column] = _shown_by(self._sample[column], sign)
        return self._shown[sign][column]


def _shown_by(cells: pa.ChunkedArray, sign: str) -> Any:
    if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        return None
    pattern, read = _SIGNS[sign]
    telling = cells.filter(pc.match_substring_regex(cells, pattern)).unique()
    return read(pc.utf8_trim_whitespace(telling[:_CELLS_READ]).to_pylist())
