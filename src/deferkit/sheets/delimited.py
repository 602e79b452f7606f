"""CSV and TSV files."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from deferkit.core.errors import UserError, require
from deferkit.sheets.grid import blocks, filled_rows
from deferkit.sheets.header import ROWS_SEARCHED, Row, find_header, matches
from deferkit.sheets.limits import MAX_CELL_CHARACTERS
from deferkit.sheets.lines import text_lines
from deferkit.sheets.sheet import Sheet

_SEPARATORS = ",;\t|"
_LINES_SAMPLED = 200
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19]")
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\s]*', re.I)


def delimited_blocks(path: Path, expected: Sequence[str], encoding: str | None) -> Iterator[Sheet]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    lines = text_lines(path, encoding)
    top = list(itertools.islice(lines, _LINES_SAMPLED))
    start = "".join(top)
    require(
        len(_CONTROL.findall(start)) <= len(start) / 50,
        f"{path.name} is not a table. Save it as CSV, TSV, Parquet or xlsx.",
    )
    declared = _DECLARATION.fullmatch(top[0])
    if declared:
        separator, top[0] = declared[1], "\n"
    else:
        separator = max(_SEPARATORS, key=lambda sign: _fit(top, sign, expected))
    rows = _rows(itertools.chain(top, lines), separator, _is_quoted(top, separator), path)
    return blocks(rows, path.name, expected, separator)


def _fit(lines: list[str], separator: str, expected: Sequence[str]) -> tuple[int, bool, float, int]:
    """How well a separator explains the first lines. `csv.Sniffer` is misled by titles."""
    rows: list[Row] = []
    with suppress(csv.Error):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows.extend(row for _, row in itertools.islice(filled_rows(reader), ROWS_SEARCHED))
    if not rows:
        return 0, False, 0, 0
    start = find_header(rows, expected)
    header = rows[start]
    agreeing = sum(len(row) == len(header) for row in rows[start:]) / len(rows)
    return matches(header, expected), len(header) > 1, agreeing, len(header)


def _is_quoted(lines: list[str], separator: str) -> bool:
    """Many programs write TSV with no quoting, so that a cell may start with a quotation mark."""
    if separator != "\t":
        return True
    try:
        list(csv.reader(lines, delimiter=separator, strict=True))
    except csv.Error:
        return len({line.count(separator) for line in lines if line.strip()}) > 1
    return True


def _rows(lines: Iterable[str], separator: str, is_quoted: bool, path: Path) -> Iterator[Row]:
    quote = '"' if is_quoted else None
    # Strict, or a quotation mark left open would swallow the rows below it.
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
    )
    number = 1
    try:
        for row in reader:
            yield row
            number += 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"a cell of over {MAX_CELL_CHARACTERS:,} characters, or a quote left open"
        else:
            problem = "a quotation mark that is left open or is followed by more text"
        raise UserError(
            f"{path.name}, row {number} has {problem}. Put quotes around the whole cell, and "
            "double those inside it."
        ) from error
