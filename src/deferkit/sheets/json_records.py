"""JSON and JSON Lines files with an object for each row, as labelling tools export them."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from deferkit.core.errors import UserError, require
from deferkit.sheets.conventions import Conventions
from deferkit.sheets.header import column_names
from deferkit.sheets.sheet import Sheet
from deferkit.sheets.text_encoding import find_encoding

_BLOCK_ROWS = 5000
_START = re.compile(rb'\[?\{"')
_NO_CONTENT = b"\0\xef\xbb\xbf\xfe\xff \t\r\n"
# Numbers stay text, so that a long id keeps its digits. As in a workbook, 7.0 is 7.
_DECODER = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda text: text.removesuffix(".0"),
    parse_constant=lambda word: None if word == "NaN" else word,
)


def is_json(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(256).translate(None, _NO_CONTENT)
    is_named = path.suffix.lower() in (".json", ".jsonl", ".ndjson")
    return bool(_START.match(start)) or (is_named and (start.startswith(b"[") or b"{" in start))


def json_blocks(path: Path, encoding: str | None) -> Iterator[Sheet]:
    """Rows are numbered from 1. A key that a row lacks is a blank cell."""
    encoding, is_nested = encoding or find_encoding(path), dict[str, bool]()
    for record in _records(path, encoding):
        for key, cell in record.items():
            is_nested[key] = is_nested.get(key, False) or isinstance(cell, list)
    require(is_nested, f"{path.name} is empty. It needs a JSON object for each case.")
    names, records = column_names([*is_nested], path.name), _records(path, encoding)
    conventions, first = None, 1
    while block := list(itertools.islice(records, _BLOCK_ROWS)):
        columns = [
            # A sheet refuses such a column by name, unless it is left out.
            pa.nulls(len(block), pa.list_(pa.null()))
            if nested
            else pa.array([record.get(key) for record in block], pa.string())
            for key, nested in is_nested.items()
        ]
        table = pa.table(columns, names=names)
        conventions = conventions or Conventions(table)
        numbers, short = first + np.arange(len(block)), np.zeros(len(block), dtype=bool)
        folder = path.absolute().parent
        yield Sheet(table, path.name, numbers, short, conventions, folder, encoding=encoding)
        first += len(block)


def _records(path: Path, encoding: str) -> Iterator[dict[str, Any]]:
    line, fix = 0, "Export it as a list of flat objects, as JSON Lines or as CSV."
    try:
        with path.open(encoding=encoding) as file:
            is_list = file.read(4096).lstrip("\ufeff \t\n").startswith("[")
            file.seek(0)
            for line, text in enumerate([file.read()] if is_list else file):  # noqa: B007
                found = _DECODER.decode(text.lstrip("\ufeff")) if text.strip() else None
                for record in (found or []) if is_list else filter(None, [found]):
                    # An object of columns, or one that wraps the rows, has no plain value.
                    values = record.values() if isinstance(record, dict) else ()
                    is_row = is_list or not all(isinstance(v, dict | list) for v in values)
                    require(values and is_row, f"{path.name} is JSON, but no table. {fix}")
                    yield dict(_cells(record, ""))
    except json.JSONDecodeError as error:
        where = f"line {line + (error.lineno if is_list else 1)}"
        raise UserError(f"{path.name} is not a JSON table ({where}: {error.msg}). {fix}") from error
    except (UnicodeError, LookupError) as error:
        raise UserError(f"{path.name} cannot be read as {encoding}. Save it as UTF-8.") from error


def _cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """An inner object's keys get dotted names. Only a list of lists or objects stays a list."""
    for key, value in record.items():
        if isinstance(value, dict) and "choices" in value:  # Label Studio's form of several
            value = value["choices"]
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
            continue
        if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
            value = json.dumps(value, ensure_ascii=False) if len(value) > 1 else (*value, None)[0]
        yield prefix + key, str(value).lower() if isinstance(value, bool) else value
