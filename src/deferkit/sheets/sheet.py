"""A table in memory that remembers where each row came from."""

import difflib
import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deferkit.core.errors import UserError, require
from deferkit.sheets.column_types import cells_of, is_category
from deferkit.sheets.conventions import Conventions, Learnt
from deferkit.sheets.dates import parse_dates
from deferkit.sheets.header import PADDING, column_names
from deferkit.sheets.labels import canonical, folded
from deferkit.sheets.numbers import Ambiguous, CellError, parse_each, parse_plain
from deferkit.sheets.writing import unguard

if TYPE_CHECKING:
    import pandas as pd

_NAMES_LISTED = 20
_CHARACTERS_QUOTED = 60


@dataclass(frozen=True, eq=False)
class Sheet:
    """Methods take a column's name in any letter case. Positions count data rows from 0.

    `row_numbers` are the rows as a spreadsheet numbers them. `folder` is where the paths in its
    cells start from. `categories` are the columns whose type says that they are.
    """

    table: pa.Table = field(repr=False)
    source: str
    row_numbers: np.ndarray = field(repr=False)
    conventions: Conventions = field(repr=False)
    folder: Path = Path()
    categories: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, table: pa.Table, source: str, first: int, categories: frozenset[str] = frozenset()
    ) -> Self:
        """Whole rows, numbered from `first`."""
        numbers = np.arange(first, first + len(table))
        return cls(table, source, numbers, Conventions(table), categories=categories)

    @classmethod
    def from_frame(cls, dataframe: "pd.DataFrame", source: str = "X") -> Self:
        """Rows are numbered from 0, as `iloc` takes them."""
        names = column_names([str(name) for name in dataframe.columns.tolist()], source)
        columns = [series for _, series in dataframe.items()]
        table = pa.Table.from_arrays([*map(cells_of, columns)], names)
        categories = frozenset(n for n, s in zip(names, columns, strict=True) if is_category(s))
        return cls.of(table, source, 0, categories)

    def knowing(self, learnt: Learnt) -> Self:
        """`learnt` is `ways` of the training table, and settles what is ambiguous here."""
        own = {found: ways for name, ways in learnt.items() if (found := self.find(name))}
        return replace(self, conventions=self.conventions.knowing(own)) if own else self

    def ways(self, column: str, is_date: bool) -> dict[str, Any]:
        """How a column of numbers or dates is written, in plain values."""
        column = self.require(column)
        if is_date:
            return {"day_first": self.conventions.day_first(column)}
        kind = self.table[column].type
        if pa.types.is_duration(kind):
            return {"unit": kind.unit}
        return {} if self.holds_numbers(column) else asdict(self.conventions.notation(column))

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.table.column_names)

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {folded(name): name for name in self.names}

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
            # In a text file, only such a row has cells that are null.
            if self.conventions.separator and self.table[name].null_count:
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

    def refuse(self, rows: np.ndarray, column: str, problem: str) -> None:
        """Raise the `fault` of the first row that the mask marks, if it marks any."""
        if rows.any():
            raise self.fault(int(rows.argmax()), column, problem)

    def refuse_among(self, cells: np.ndarray, columns: Sequence[str], problem: str) -> None:
        """The same for a mask in the shape of `measures`."""
        if cells.any():
            place = int(cells.any(axis=1).argmax())
            self.refuse(cells[place], columns[place], problem)

    def sample(self, most: int) -> Self:
        """Evenly spaced rows."""
        return self.take(np.arange(0, len(self), 1 + len(self) // most))

    def take(self, rows: np.ndarray | slice) -> Self:
        table = self.table[rows] if isinstance(rows, slice) else self.table.take(rows)
        return replace(self, table=table, row_numbers=self.row_numbers[rows])

    def with_columns(self, texts: dict[str, np.ndarray]) -> Self:
        table = self.table
        for name, cells in texts.items():
            table = table.append_column(name, pa.array(cells, pa.large_string()))
        return replace(self, table=table, conventions=Conventions(table))

    def select(self, columns: Iterable[str]) -> Self:
        return replace(self, table=self.table.select([self.require(name) for name in columns]))

    def text(self, column: str) -> np.ndarray:
        """An object array of trimmed text, with "" for a blank."""
        values, codes = self.distinct(column)
        return np.array(values, dtype=object)[codes]

    def distinct(self, column: str) -> tuple[list[str], np.ndarray]:
        """The different texts in order of appearance, and which of them each row holds."""
        encoded = self._cells(column).combine_chunks().dictionary_encode()
        values = [
            unguard(text if text.isascii() else unicodedata.normalize("NFC", text)).strip()
            for text in encoded.dictionary.to_pylist()
        ]
        return values, encoded.indices.to_numpy()

    def keys(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The same for `canonical` forms, in sorted order. The first is always the blank."""
        values, codes = self.distinct(column)
        forms = np.array(["", *map(canonical, values)], dtype=object)
        keys, places = np.unique(forms, return_inverse=True)
        return keys, places[1:][codes]

    def codes(self, column: str) -> np.ndarray:
        """The second half of `distinct`, which is far quicker on its own."""
        return self._cells(column).combine_chunks().dictionary_encode().indices.to_numpy()

    def blanks(self, column: str) -> np.ndarray:
        return pc.binary_length(self._cells(column)).to_numpy() == 0

    def holds_numbers(self, column: str) -> bool:
        """Whether the column is stored as numbers, as Parquet files and data frames can."""
        kind = self.table[self.require(column)].type
        return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)

    def numbers(self, column: str, limit: float = np.inf) -> np.ndarray:
        """Floats, with NaN for a blank or a mark such as `n/a`, clipped to the size `limit`."""
        return self.measures([column], limit=limit)[0]

    def measures(
        self, columns: Sequence[str], dates: Container[str] = (), limit: float = np.inf
    ) -> np.ndarray:
        """(columns, rows): each column's `numbers`, or its day numbers if it is among `dates`."""
        values = np.empty((len(columns), len(self)))
        for place, name in enumerate(columns):
            values[place] = self.dates(name) if name in dates else self._floats(self.require(name))
        values = values if limit == np.inf else values.clip(-limit, limit)
        problem = "is not a finite number. Correct it, or leave the cell blank"
        self.refuse_among(np.isinf(values), columns, problem)
        return values

    def dates(self, column: str) -> np.ndarray:
        """Day numbers, with NaN for a blank."""
        column, day_first = self.require(column), self.conventions.day_first
        return self._parsed(column, lambda texts: parse_dates(texts, day_first(column)))

    def _floats(self, column: str) -> np.ndarray:
        """A duration is counted in the unit that it had in training."""
        cells, learnt = self.table[column], self.conventions.learnt.get(column)
        kind, is_duration = cells.type, pa.types.is_duration(cells.type)
        if learnt is not None and is_duration != ("unit" in learnt):
            require(
                cells.null_count == len(cells),
                f"The column {column!r} of {self.source} holds durations either here or in "
                "training, but not in both. Store it in the same way.",
            )
        if pa.types.is_floating(kind) or pa.types.is_integer(kind):
            return cells.to_numpy()
        if is_duration:
            unit = learnt["unit"] if learnt else kind.unit
            return cells.cast(pa.duration(unit), safe=False).cast(pa.int64()).to_numpy()
        if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
            return cells.cast(pa.float64(), safe=False).to_numpy()
        notation = self.conventions.notation
        if (values := parse_plain(self._cells(column), notation(column))) is not None:
            return values
        return self._parsed(column, lambda texts: parse_each(texts, notation(column)))

    def _parsed(self, column: str, parse: Callable[[list[str]], np.ndarray]) -> np.ndarray:
        values, codes = self.distinct(column)
        try:
            return parse(values)[codes]
        except CellError as error:
            if isinstance(error, Ambiguous) and self.conventions.look_further():
                return self._parsed(column, parse)
            raise self.fault(int(np.argmax(codes == error.position)), column, str(error)) from None

    def _cells(self, column: str) -> pa.ChunkedArray:
        cells = self.table[self.require(column)]
        if pa.types.is_floating(cells.type):
            cells = cells.cast(pa.float32()) if cells.type == pa.float16() else cells
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        try:
            cells = cells.cast(pa.large_string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            kind = str(cells.type).partition("<")[0]
            raise UserError(
                f"The column {column!r} of {self.source} holds {kind} values. Store it as text "
                "or numbers, as a flat export does, or leave it out."
            ) from None
        return pc.utf8_trim(cells.fill_null("") if cells.null_count else cells, PADDING)


def listed(names: Sequence[str], most: int = _NAMES_LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
