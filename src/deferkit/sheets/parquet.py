"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from deferkit.core.errors import UserError
from deferkit.sheets.column_types import declared_categories, plain_cells
from deferkit.sheets.conventions import Conventions
from deferkit.sheets.header import column_names
from deferkit.sheets.sheet import Sheet

_BLOCK_ROWS = 5000
_BUFFER_BYTES = 1 << 16


def parquet_rows(path: Path) -> int:
    return pq.read_metadata(path).num_rows


def parquet_blocks(path: Path) -> Iterator[Sheet]:
    """At least one block, even if it has no rows. Rows are numbered from 1."""
    try:
        # With a buffer, a row group of any size is read a page at a time.
        with pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            names = column_names(file.schema_arrow.names, path.name)
            batches = file.iter_batches(_BLOCK_ROWS, use_threads=False)
            conventions, first, categories = None, 1, declared_categories(file.schema_arrow)
            for batch in batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
                table = pa.table(list(map(plain_cells, batch.columns)), names=names)
                conventions = conventions or Conventions(table)
                numbers, short = first + np.arange(len(table)), np.zeros(len(table), dtype=bool)
                yield Sheet(
                    table,
                    path.name,
                    numbers,
                    short,
                    conventions,
                    path.absolute().parent,
                    categories,
                )
                first += len(table)
    except (pa.ArrowException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise UserError(
            f"{path.name} is cut short or is not a Parquet file ({reason}). Export it again."
        ) from error
