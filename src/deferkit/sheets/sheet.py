"""A table in memory that remembers where each row came from."""

import difflib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deferkit.core.errors import UserError
from deferkit.sheets.conventions import Conventions
from deferkit.sheets.dates import parse_dates
from deferkit.sheets.header import PADDING, column_names
from deferkit.sheets.labels import folded
from deferkit.sheets.numbers import CellError, parse_each, parse_plain
from deferkit.sheets.writing import unguard

if TYPE_CHECKING:
    import pandas as pd

_NAMES_LISTED = 20
_CHARACTERS_QUOTED = 60


@dataclass(frozen=True, eq=False)
class Sheet:
    """Methods take a column's name in any letter case. Positions count data rows from 0.

    `row_numbers` are the rows as a spreadsheet numbers them. `short` marks the rows of a text file
    that ended before the header did; their last cells read as blank. `folder` is where the paths
    in its cells start from.
    """

    table: pa.Table = field(repr=False)
    source: str
    row_numbers: np.ndarray = field(repr=False)
    short: np.ndarray = field(repr=False)
    conventions: Conventions = field(repr=False)
    folder: Path = Path()

    @classmethod
    def from_frame(cls, dataframe: "pd.DataFrame", source: str = "X") -> Self:
        """Rows are numbered from 0, as `iloc` takes them."""
        names = column_names([str(name) for name in dataframe.columns], source)
        table = pa.table([_arrow(series) for _, series in dataframe.items()], names=names)
        rows = len(dataframe)
        return cls(table, source, np.arange(rows), np.zeros(rows, bool), Conventions(table))

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.table.column_names)

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {folded(name): name for name in self.names}

    @property
    def short_rows(self) -> np.ndarray:
        """The positions of the rows that have fewer cells than the header."""
        return np.flatnonzero(self.short)

    def find(self, name: str) -> str | None:
        return self._by_key.get(folded(name))

    def require(self, name: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        close = difflib.get_close_matches(folded(name), self._by_key)
        nearest = " or ".join(repr(self._by_key[key]) for key in close)
        hint = f" Did you mean {nearest}?" if close else ""
        raise UserError(
            f"{self.source} has no column {name!r}. Its columns are: {listed(self.names)}.{hint}"
        )

    def require_whole(self, columns: Iterable[str]) -> None:
        """Refuse a row that ends before one of these columns, as in a file that was cut short."""
        for name in map(self.require, columns):
            if self.short.any() and self.table[name].null_count:
                position = pc.index(self.table[name].is_null(), True).as_py()
                raise UserError(
                    f"{self.where(position)} ends before the column {name!r}. Give the row a "
                    "cell for each column, even if it is blank."
                )

    def where(self, position: int) -> str:
        return f"{self.source}, row {self.row_numbers[position]}"

    def fault(self, position: int, column: str, problem: str) -> UserError:
        """An error that quotes a cell. `problem` goes on from there: "is not a number. …"."""
        text = self.take(slice(position, position + 1)).text(column)[0]
        cut = text if len(text) <= _CHARACTERS_QUOTED else text[:_CHARACTERS_QUOTED] + "…"
        cell = repr(cut) if text else "the blank cell"
        return UserError(
            f"{self.where(position)}: {cell} in column {self.require(column)!r} {problem}."
        )

    def take(self, rows: np.ndarray | slice) -> Self:
        table = self.table[rows] if isinstance(rows, slice) else self.table.take(rows)
        return replace(
            self, table=table, row_numbers=self.row_numbers[rows], short=self.short[rows]
        )

    def select(self, columns: Iterable[str]) -> Self:
        return replace(self, table=self.table.select([self.require(name) for name in columns]))

    def text(self, column: str) -> np.ndarray:
        """An object array of trimmed text, with "" for a blank."""
        values, codes = self.distinct(column)
        return np.array(values, dtype=object)[codes]

    def distinct(self, column: str) -> tuple[list[str], np.ndarray]:
        """The different texts in order of appearance, and which of them each row holds."""
        encoded = self._cells(column).cast(pa.large_string()).combine_chunks().dictionary_encode()
        values = [
            unguard(text if text.isascii() else unicodedata.normalize("NFC", text)).strip()
            for text in encoded.dictionary.to_pylist()
        ]
        return values, encoded.indices.to_numpy()

    def codes(self, column: str) -> np.ndarray:
        """The second half of `distinct`, which is far quicker on its own."""
        return self._cells(column).combine_chunks().dictionary_encode().indices.to_numpy()

    def blanks(self, column: str) -> np.ndarray:
        return pc.equal(self._cells(column), "").to_numpy()

    def holds_numbers(self, column: str) -> bool:
        """Whether the column is stored as numbers, as Parquet files and data frames can."""
        kind = self.table.schema.field(self.require(column)).type
        return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)

    def numbers(self, column: str) -> np.ndarray:
        """Floats, with NaN for a blank or a mark such as `n/a`."""
        column = self.require(column)
        if self.holds_numbers(column):
            values = self.table[column].cast(pa.float64(), safe=False).to_numpy()
        else:
            notation = self.conventions.notation(column)
            values = parse_plain(self._cells(column), notation)
            if values is None:
                values = self._parsed(column, lambda texts: parse_each(texts, notation))
        if (infinite := np.isinf(values)).any():
            problem = "is not a finite number. Correct it, or leave the cell blank"
            raise self.fault(int(infinite.argmax()), column, problem)
        return np.require(values, requirements="W")

    def dates(self, column: str) -> np.ndarray:
        """Day numbers, with NaN for a blank."""
        day_first = self.conventions.day_first(self.require(column))
        return self._parsed(column, lambda texts: parse_dates(texts, day_first))

    def _parsed(self, column: str, parse: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        values, codes = self.distinct(column)
        try:
            return parse(values)[codes]
        except CellError as error:
            raise self.fault(int(np.argmax(codes == error.position)), column, str(error)) from None

    def _cells(self, column: str) -> pa.ChunkedArray:
        cells = self.table[self.require(column)]
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        try:
            cells = cells.cast(pa.large_string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise UserError(
                f"The column {column!r} of {self.source} holds {cells.type} values. Store it as "
                "text or numbers, or leave it out."
            ) from None
        return pc.utf8_trim(cells.fill_null(""), PADDING)


def listed(names: Sequence[str], most: int = _NAMES_LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _arrow(series: "pd.Series") -> pa.Array | pa.ChunkedArray:
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        cells = pa.array(series.map(str).tolist(), pa.string(), mask=series.isna().to_numpy())
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
