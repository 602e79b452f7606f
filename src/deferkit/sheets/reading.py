"""Read a CSV, TSV, JSON, Parquet or xlsx file, whole or in chunks. Its content tells its format."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from deferkit.core.errors import UserError, require
from deferkit.sheets.delimited import delimited_blocks
from deferkit.sheets.json_records import is_json, json_blocks
from deferkit.sheets.limits import check_size
from deferkit.sheets.parquet import parquet_blocks
from deferkit.sheets.sheet import Sheet
from deferkit.sheets.workbook import workbook_blocks

_PARQUET, _ZIP, _OLD_EXCEL = b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_sheet(path: Path, *, expected: Sequence[str] = (), encoding: str | None = None) -> Sheet:
    """`expected` are column names that help to find the header under a title."""
    parts, rows = [], 0
    for block in _blocks(path, expected, encoding):
        parts.append(block)
        rows += len(block)
        check_size(path.name, rows, len(block.names))
    return _joined(parts)


def stream_sheet(
    path: Path, *, expected: Sequence[str] = (), rows: int = 50_000, encoding: str | None = None
) -> Iterator[Sheet]:
    """Chunks of up to `rows` rows. A file with only a header gives one chunk with none."""
    require(rows >= 1, f"A chunk needs 1 row or more, not {rows}.")
    waiting: list[Sheet] = []
    for block in _blocks(path, expected, encoding):
        waiting.append(block)
        while sum(map(len, waiting)) > rows:
            joined = _joined(waiting)
            waiting = [joined.take(slice(rows, None))]
            yield joined.take(slice(rows))
    yield _joined(waiting)


def first_rows(path: Path, *, expected: Sequence[str] = (), encoding: str | None = None) -> Sheet:
    """The header and up to a few thousand rows, for checks that should not wait for the rest."""
    return next(_blocks(path, expected, encoding))


def _blocks(path: Path, expected: Sequence[str], encoding: str | None) -> Iterator[Sheet]:
    """Every block gets the file's folder, and one `Conventions` that can read the file again."""
    blocks = _of_its_format(path, expected, encoding)
    first = next(blocks)
    first.conventions.whole_file = lambda: (
        block.table for block in _of_its_format(path, expected, encoding)
    )
    for block in itertools.chain([first], blocks):
        yield replace(block, conventions=first.conventions, folder=path.absolute().parent)


def _of_its_format(path: Path, expected: Sequence[str], encoding: str | None) -> Iterator[Sheet]:
    require(not path.is_dir(), f"{path} is a folder. Give the file that holds the table.")
    require(path.is_file(), f"There is no file {path}. Check the path.")
    try:
        with path.open("rb") as file:
            signature = file.read(4)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    require(
        signature != _OLD_EXCEL,
        f"{path.name} is an old or password-protected Excel file. Save it as plain xlsx or as CSV.",
    )
    if signature == _PARQUET or path.suffix.lower() == ".parquet":
        return parquet_blocks(path)
    if signature == _ZIP:
        return workbook_blocks(path, expected)
    if is_json(path, encoding):
        return json_blocks(path, encoding)
    return delimited_blocks(path, expected, encoding)


def _joined(parts: list[Sheet]) -> Sheet:
    return replace(
        parts[0],
        table=pa.concat_tables(part.table for part in parts),
        row_numbers=np.concatenate([part.row_numbers for part in parts]),
    )
