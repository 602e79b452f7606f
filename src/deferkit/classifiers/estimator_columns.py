"""A column of a file, rebuilt as it was in the data frame that an estimator was fitted to."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from deferkit.sheets.labels import TRUTH, canonical
from deferkit.sheets.sheet import Sheet

_MOST_SPELLINGS = 200
_PLAIN = ("string", "integer", "floating", "boolean")
_HAS_ZONE = r"\d:\d\d.*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"


def details_of(column: pd.Series) -> dict[str, Any]:
    """What the name of its dtype does not say, in plain values."""
    details: dict[str, Any] = {}
    if isinstance(column.dtype, pd.CategoricalDtype):
        known = column.cat.categories
        values = (known if known.inferred_type in _PLAIN else known.map(str)).tolist()
        details = {"categories": values, "ordered": bool(column.cat.ordered)}
        column = column.astype(object)
    holds = pd.api.types.infer_dtype(column)
    if holds == "string":
        # Reading trims a cell and takes "" for missing, but the estimator may know " a" or "".
        counts = column.value_counts()
        common = counts.index[counts > 1][:_MOST_SPELLINGS]
        padded = (t for t in common if not t or t.strip() not in counts.index)
        details["spellings"] = {text.strip(): text for text in padded}
    elif column.dtype == object and holds in (*_PLAIN, "date"):
        details["holds"] = holds
    return details


def restored_column(sheet: Sheet, name: str, dtype: str, details: dict[str, Any]) -> pd.Series:
    inner = dtype.removeprefix("category of ")
    cells = _parsed(sheet, name, details.get("holds", inner), details.get("spellings", {}))
    cells = _cast(cells, inner)
    if "categories" not in details:
        return cells if inner == dtype else cells.astype("category")
    known = pd.Index(_cast(pd.Series(details["categories"]), inner))
    # New values come last, so the known ones keep their codes.
    if len(new := _cast(cells[cells.notna() & ~cells.isin(known)].drop_duplicates(), inner)):
        known = known.append(pd.Index(new))
    return pd.Series(pd.Categorical(cells, known, details["ordered"]))


def _parsed(sheet: Sheet, name: str, dtype: str, spellings: dict[str, str]) -> pd.Series:
    kind, stored = dtype.lower(), sheet.table[sheet.require(name)]
    if kind.startswith(("int", "uint", "float", "double")) and not kind.startswith("interval"):
        cells = pd.Series(sheet.numbers(name))
        if "int" in kind and cells.abs().max() >= 2**53:  # where floats lose digits
            with suppress(ValueError):
                return pd.Series([*map(int, sheet.text(name))])
        return _cast(cells, "int64") if "int" in kind else cells
    if kind.startswith(("date", "timestamp")):
        moments = _moments(sheet, name, dtype)
        return moments.dt.date if kind.split("[")[0] in ("date", "date32") else moments
    if pa.types.is_duration(stored.type):
        return stored.to_pandas()
    texts = pd.Series(sheet.text(name), dtype=object)
    if kind.startswith("bool"):
        truths = {word: bool(value) for word, value in (TRUTH | {"1": 1, "0": 0}).items()}
        cells = texts.map(canonical).map(truths)
        for row in np.flatnonzero(cells.isna() & (texts != ""))[:1]:
            raise sheet.fault(row, name, "is neither true nor false. Correct it")
        return cells
    blank = {} if kind == "text" else {"": np.nan}
    return (
        texts.map(blank | spellings).where(texts.isin([*blank, *spellings]), texts).astype(object)
    )


def _moments(sheet: Sheet, name: str, dtype: str) -> pd.Series:
    """In the time zone of fitting. A time that names no zone is taken to be in that one."""
    stored = sheet.table[sheet.require(name)]
    if pa.types.is_timestamp(stored.type):
        moments, is_utc = stored.cast(pa.timestamp(stored.type.unit)).to_pandas(), stored.type.tz
    else:
        # A day number is exact to well under a second, but may fall just short of the hour.
        seconds = pd.Series(sheet.dates(name) * 86400).round()
        moments = pd.to_datetime(seconds, unit="s", origin="1899-12-30")
        is_utc = pd.Series(sheet.text(name), dtype=object).str.contains(_HAS_ZONE).to_numpy()
    with suppress(TypeError):
        kind = pd.api.types.pandas_dtype(dtype)
        if zone := getattr(getattr(kind, "pyarrow_dtype", kind), "tz", None):
            summer = np.ones(len(moments), dtype=bool)
            local = moments.dt.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")
            converted = moments.dt.tz_localize("UTC").dt.tz_convert(zone)
            return converted.where(summer & np.asarray(is_utc, dtype=bool), local)
    return moments


def _cast(cells: pd.Series, dtype: str) -> pd.Series:
    """To the dtype, unless that would lose a blank or change a whole number."""
    with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
        cast = cells.astype(dtype)
        is_whole = pd.api.types.is_integer_dtype(cast)
        if cast.isna().equals(cells.isna()) and (not is_whole or (cast == cells).all()):
            return cast
    return cells
