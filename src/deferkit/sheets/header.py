"""Finding the header among a file's first rows, and naming its columns."""

import re
import statistics
import unicodedata
from collections.abc import Sequence

from deferkit.core.errors import UserError
from deferkit.sheets.labels import folded
from deferkit.sheets.limits import check_size
from deferkit.sheets.numbers import readings
from deferkit.sheets.writing import unguard

ROWS_SEARCHED = 60
PADDING = " \t\r\n\v\f\0\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"

# Our own name for a column without one, and the names that pandas gives to a saved index.
_UNNAMED = re.compile(r"\(column \d+\)|Unnamed: \d+|__index_level_\d+__")

Row = list[str]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip(PADDING)


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def matches(row: Row, expected: Sequence[str]) -> int:
    return len(set(map(folded, expected)) & {folded(unguard(cell.strip())) for cell in row})


def find_header(rows: Sequence[Row], expected: Sequence[str]) -> int:
    """The header's position among rows that are not blank.

    It is the first row with the most expected names, unless that is a title: a row with fewer
    cells than a later row of names which fits the rows below it.
    """
    scores = [matches(row, expected) if expected else 0 for row in rows]
    candidates = [position for position, score in enumerate(scores) if score == max(scores)]
    chosen = candidates[0]
    for position in candidates[1:]:
        row, below = rows[position], rows[position + 1 :]
        if _filled(row) <= _filled(rows[chosen]) or not reads_as_names(row):
            continue
        # Most rows are as wide as their header, so the title must be narrower than most.
        usual = statistics.median_high(map(len, below or [row]))
        between = rows[chosen + 1 : position]
        if len(row) <= usual and (below or not between) and not _heads(rows[chosen], between, row):
            chosen = position
    return chosen


def reads_as_names(row: Row) -> bool:
    names = [folded(cell) for cell in row if cell.strip(PADDING)]
    return len(set(names)) == len(names) and not any(map(readings, names))


def column_names(header: Row, source: str) -> list[str]:
    check_size(source, 0, len(header))
    names = [unicodedata.normalize("NFC", unguard(cell.strip(PADDING))).strip() for cell in header]
    names = [name or f"(column {number})" for number, name in enumerate(names, 1)]
    first: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (earlier := first.setdefault(folded(name), number)) != number:
            raise UserError(
                f"Columns {earlier} and {number} of {source} are both called {name!r}. Give each "
                "column its own name, in one header row."
            )
    return names


def _filled(row: Row) -> int:
    count = sum(bool(cell.strip(PADDING)) for cell in row)
    # A saved index leaves the first name blank.
    return count + (count == len(row) - 1 and count > 1 and not row[0].strip(PADDING))


def _heads(header: Row, between: Sequence[Row], wider: Row) -> bool:
    """Whether the header names nearly all of the wider row, and already has data beneath it."""
    return _filled(header) > max(2, 0.75 * _filled(wider)) and bool(between)
