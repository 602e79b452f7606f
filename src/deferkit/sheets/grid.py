"""From the rows of a text file or a worksheet to blocks of a `Sheet`."""

import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from deferkit.core.errors import UserError, require
from deferkit.sheets.conventions import Conventions
from deferkit.sheets.header import (
    PADDING,
    ROWS_SEARCHED,
    Row,
    column_names,
    find_header,
    is_blank,
    reads_as_names,
)
from deferkit.sheets.numbers import readings
from deferkit.sheets.sheet import Sheet
from deferkit.sheets.units import is_units

_BLOCK_ROWS = 5000
_BLOCK_CELLS = 1_000_000
_CODE_FENCE = re.compile(r"```\w*")
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum|summe|gesamt|totaal|totale) ?:?", re.I)

Numbered = tuple[int, Row]


def filled_rows(rows: Iterable[Row]) -> Iterator[Numbered]:
    """The rows that hold something, with their numbers."""
    for number, row in enumerate(rows, 1):
        # The first cell nearly always settles it, which spares joining the row.
        is_filled = row and (row[0].strip(PADDING) or not is_blank(row))
        if is_filled and (len(row) > 1 or not _CODE_FENCE.fullmatch(row[0])):
            yield number, row


def blocks(
    rows: Iterable[Row], source: str, expected: Sequence[str], separator: str | None
) -> Iterator[Sheet]:
    """At least one block, even if it has no rows. A worksheet has no `separator`."""
    remaining = filled_rows(rows)
    top = list(itertools.islice(remaining, ROWS_SEARCHED))
    require(top, f"{source} is empty. It needs a header row, then a row for each case.")
    start = find_header([row for _, row in top], expected)
    header, body = top[start][1], top[start + 1 :]
    if body and is_units(body[0][1], [row for _, row in body[1:]]):
        del body[0]
    width = max(number for number, cell in enumerate(header, 1) if cell.strip(PADDING))
    names = dict(enumerate(column_names(header[:width], source)))
    # Some programs end every row with a separator. In a row on its own, a spare cell means that an
    # unquoted separator has shifted the cells, even if the last of them is blank.
    usual = statistics.median_low([len(row) for _, row in body] or [0])
    longest = max(len(header), usual) if separator else None
    remaining = itertools.chain(body, remaining)
    if len(header) > 1 and reads_as_names(header):
        # Files that were joined end to end repeat their header.
        remaining = (entry for entry in remaining if entry[1] != header)
    size = max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // len(header)))
    block = list(itertools.islice(remaining, size))
    for place in range(width):
        if is_blank([header[place]]) and all(is_blank(row[place : place + 1]) for _, row in block):
            del names[place]  # a margin
    while True:
        following = next(remaining, None)
        if block and not following:
            _refuse_totals(block, source)
        cells, starts = _cells(block, width, longest, source), np.arange(len(block)) * width
        table = pa.table({name: cells.take(starts + place) for place, name in names.items()})
        numbers = np.array([number for number, _ in block], dtype=np.int64)
        yield Sheet(table, source, numbers, Conventions(table, separator))
        if not following:
            return
        block = [following, *itertools.islice(remaining, size - 1)]


def _cells(block: list[Numbered], width: int, longest: int | None, source: str) -> pa.Array:
    """Row after row, with nulls for those that a short row lacks. A worksheet has no `longest`."""
    cells: list[str | None] = []
    for number, row in block:
        if len(row) > width and (not is_blank(row[width:]) or (longest and len(row) > longest)):
            fix = "Put quotes around a cell that holds the separator, name" if longest else "Name"
            raise UserError(
                f"{source}, row {number} has {len(row)} cells, but the header names {width}. "
                f"{fix} the extra column, or remove the extra cell."
            )
        cells += row if len(row) == width else [*row, *[None] * width][:width]
    return pa.array(cells, pa.string())


def _refuse_totals(block: list[Numbered], source: str) -> None:
    number, row = block[-1]
    word, *sums = (cell.strip(PADDING) for cell in row if cell.strip(PADDING))
    if _TOTAL.fullmatch(word) and sums and all(map(readings, sums)):
        require(
            any(word in other for _, other in block[:-1]),
            f"{source}, row {number} is a row of totals ({word!r}), not a case. Delete it.",
        )
