"""Typed columns, from a data frame or a Parquet file, in the few types that a `Sheet` reads."""

import json
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    import pandas as pd

_TEXT_TYPES = (pa.string(), pa.large_string())


def plain_cells(cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return plain_cells(cells.cast(kind.value_type))
    if pa.types.is_string_view(kind):
        return cells.cast(pa.large_string())
    if getattr(kind, "value_type", None) in _TEXT_TYPES:
        # A list of answers, as Argilla stores it, is written as a text file would have it.
        texts = (json.dumps(row, ensure_ascii=False) if row else None for row in cells.to_pylist())
        return pa.array(texts, pa.string())
    if getattr(kind, "extension_name", "").startswith("pandas."):
        # A period or an interval, whose storage is a number that means nothing on its own.
        return _as_text(kind.to_pandas_dtype().__from_arrow__(cells))
    return cells


def cells_of(series: "pd.Series") -> pa.Array | pa.ChunkedArray:
    if (
        isinstance(kind := series.dtype, np.dtype)
        and kind.kind in "biuf"
        and kind.itemsize <= 8
        and kind.isnative
    ):
        # Arrow's own look at a Series takes ten times as long, which shows on a single case.
        return pa.array(series.to_numpy(), from_pandas=True)
    series = series.sparse.to_dense() if hasattr(series, "sparse") else series
    try:
        return plain_cells(pa.array(series, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        return _as_text(series)


def is_category(series: "pd.Series") -> bool:
    kind = series.dtype
    return not isinstance(kind, np.dtype) and str(kind).startswith(("category", "dictionary"))


def declared_categories(schema: pa.Schema) -> frozenset[str]:
    """Parquet stores categories of numbers as plain numbers, and only pandas' note tells."""
    noted = (schema.pandas_metadata or {}).get("columns", [])
    names = {str(column["name"]) for column in noted if column["pandas_type"] == "categorical"}
    return frozenset(names | {f.name for f in schema if pa.types.is_dictionary(f.type)})


def _as_text(values: "pd.Series") -> pa.Array:
    import pandas as pd

    return pa.array([*map(str, values)], pa.string(), mask=pd.Series(values).isna().to_numpy())
