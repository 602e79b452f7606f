"""`data.slices`: a column's cells, sorted into a few values to break the figures down by."""

import itertools

import numpy as np

from deferkit.preprocessing.tables.codings import places_among, spellings
from deferkit.preprocessing.tables.kinds import judge
from deferkit.sheets.dates import date_text
from deferkit.sheets.labels import in_order
from deferkit.sheets.sheet import Sheet

_MOST_VALUES = 12
_BLANK, _OTHER = "(blank)", "(other)"


def sliced(sheet: Sheet, column: str) -> tuple[list[str], np.ndarray]:
    """Many numbers or dates become quarters, and rare categories are put together."""
    counts, names = spellings(sheet, column)
    if len(counts) > _MOST_VALUES and (kind := judge(sheet, column)) in ("number", "date"):
        values = sheet.numbers(column) if kind == "number" else sheet.dates(column)
        cuts = np.unique(np.nanquantile(values, (0.25, 0.5, 0.75), method="lower"))
        texts = [f"{cut:.10g}" if kind == "number" else date_text(cut) for cut in cuts]
        middle = [f"over {low}, up to {high}" for low, high in itertools.pairwise(texts)]
        places = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
        return [f"up to {texts[0]}", *middle, f"over {texts[-1]}", _BLANK], places
    commonest = sorted(in_order(counts), key=lambda key: -counts[key])[:_MOST_VALUES]
    kept = [names[key] for key in in_order(commonest)]
    places = places_among(kept, sheet, column)
    return [*(name or _BLANK for name in kept), _OTHER], np.where(places < 0, len(kept), places)
