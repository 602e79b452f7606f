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
    layout = _Layout(header, [row for _, row in body], source, separator)
    remaining = itertools.chain(body, remaining)
    if len(header) > 1 and reads_as_names(header):
        # Files that were joined end to end repeat their header.
        remaining = (entry for entry in remaining if entry[1] != header)
    size = max(1, min(_BLOCK_ROWS, _BLOCK_CELLS // len(header)))
    block = list(itertools.islice(remaining, size))
    layout.drop_margins([row for _, row in block])
    while True:
        following = list(itertools.islice(remaining, size))
        if block and not following:
            _refuse_totals(block, source)
        table = layout.table(block)
        numbers = np.array([number for number, _ in block], dtype=np.int64)
        yield Sheet(table, source, numbers, Conventions(table, separator))
        if not following:
            return
        block = following


class _Layout:
    """Which of a row's cells belong to which column."""

    def __init__(self, header: Row, body: list[Row], source: str, separator: str | None) -> None:
        self._source, self._is_text = source, separator is not None
        self._unnamed = [not cell.strip(PADDING) for cell in header]
        self._width = len(header) - self._unnamed[::-1].index(False)
        self._names = dict(enumerate(column_names(header[: self._width], source)))
        # Some programs end every row with a separator. In a row on its own, a spare cell means
        # that an unquoted separator has shifted the cells, even if the last of them is blank.
        self._longest = max(len(header), statistics.median_low(map(len, body or [header])))

    def drop_margins(self, rows: list[Row]) -> None:
        for place in range(self._width):
            if self._unnamed[place] and all(is_blank(row[place : place + 1]) for row in rows):
                del self._names[place]

    def table(self, block: list[Numbered]) -> pa.Table:
        """The cells that a short row lacks are null."""
        width = self._width
        cells: list[str | None] = []
        for number, row in block:
            if len(row) > width:
                self._check_spare_cells(number, row)
            cells += row if len(row) == width else [*row, *[None] * width][:width]
        flat = pa.array(cells, pa.string())
        starts = np.arange(len(block)) * width
        return pa.table({name: flat.take(starts + at) for at, name in self._names.items()})

    def _check_spare_cells(self, number: int, row: Row) -> None:
        if not is_blank(row[self._width :]) or (self._is_text and len(row) > self._longest):
            quote = "Put quotes around a cell that holds the separator, name" * self._is_text
            raise UserError(
                f"{self._source}, row {number} has {len(row)} cells, but the header names "
                f"{self._width}. {quote or 'Name'} the extra column, or remove the extra cell."
            )


def _refuse_totals(block: list[Numbered], source: str) -> None:
    number, row = block[-1]
    word, *sums = (cell.strip(PADDING) for cell in row if cell.strip(PADDING))
    if _TOTAL.fullmatch(word) and sums and all(map(readings, sums)):
        require(
            any(word in other for _, other in block[:-1]),
            f"{source}, row {number} is a row of totals ({word!r}), not a case. Delete it.",
        )
