"""What each column looked like in training, so that new rows which are unlike it are noticed.

A profile holds plain values. For each column it counts some *events*, such as being blank or lying
above the median, and new rows are compared with it by an exact test of those counts.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from deferkit.preprocessing.tables.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
    places_among,
)
from deferkit.preprocessing.tables.predictions import PredictionEncoder
from deferkit.preprocessing.tables.probabilities import ProbabilityEncoder
from deferkit.preprocessing.tables.text_encoders import WordEncoder, words
from deferkit.sheets.sheet import Sheet, listed

Profile = dict[str, Any]

_ROWS_PROFILED = 4000
_TEXTS_READ = 500
_FALSE_ALARM = 0.01
# However many rows there are, a fraction must move this far to matter. The first is for odd cells.
_LEAST_CHANGE_OF_ODD, _LEAST_CHANGE = 0.03, 0.15
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_COMMONEST = 12
_LIMIT = 1e100  # stands for an infinite score


def profile_of(
    codings: Sequence[ColumnEncoder], sheet: Sheet, train: np.ndarray, unseen: np.ndarray
) -> Profile:
    """Words and categories were picked on `train`, so only `unseen` rows show how many are new."""
    held_out, both = (
        sheet.take(rows[:: 1 + len(rows) // _ROWS_PROFILED])
        for rows in (unseen, np.append(train, unseen))
    )
    columns = {}
    for encoder in codings:
        for name, (kind, marks) in _marks(encoder, both).items():
            rows = both if kind in ("number", "date") else held_out
            columns[name] = {"kind": kind, "marks": marks}
            events = _events(rows, name, columns[name], encoder)
            columns[name]["counts"] = [[int(e.sum()), len(e)] for _, _, e in events]
    is_blank = unusually_blank(both, list(columns), None)
    return {"columns": columns, "has_blank_rows": bool(is_blank.any())}


class Tally:
    """The same counts for new rows, taken a chunk at a time."""

    def __init__(self, codings: Sequence[ColumnEncoder], profile: Profile | None) -> None:
        """A policy from before there were profiles is still checked for blank rows and codes."""
        self._codings = {name: encoder for encoder in codings for name in encoder.columns()}
        self._profile = profile or {"columns": {}, "has_blank_rows": False}
        self._counts: dict[tuple[str, str, float], np.ndarray] = {}
        self._blank_rows: list[str] = []
        self._clipped: dict[str, str] = {}

    def add(self, sheet: Sheet) -> None:
        for name, column in self._profile["columns"].items():
            events = _events(sheet, name, column, self._codings[name])
            for (words_, least, event), before in zip(events, column["counts"], strict=True):
                counts = self._counts.setdefault((name, words_, least), np.array([0, 0, *before]))
                counts[:2] += event.sum(), len(event)
        is_blank = unusually_blank(sheet, list(self._codings), self._profile)
        self._blank_rows += map(str, sheet.row_numbers[is_blank])
        for name, encoder in self._codings.items():
            if isinstance(encoder, CategoryEncoder):
                codes = {
                    code.lstrip("0") or "0": code for code in encoder.values if code[:1] == "0"
                }
                for text in codes.keys() & set(sheet.distinct(name)[0]) - set(encoder.values):
                    self._clipped.setdefault(name, f"{text!r} where training had {codes[text]!r}")

    def warnings(self) -> list[str]:
        found = {
            name: f"The column {name!r} has {example}. A spreadsheet may have dropped the leading "
            "zeros. They are put back where only one code fits: save the column as text."
            for name, example in self._clipped.items()
        }
        # A column is told of once, by the event that changed most.
        for (name, event, least), counts in sorted(
            self._counts.items(), key=lambda item: -_change(item[1])
        ):
            if name not in found and differ(counts, least, _FALSE_ALARM / len(self._counts)):
                found[name] = (
                    f"The column {name!r} is unlike the training data: {counts[0] / counts[1]:.0%} "
                    f"of its cells {event}, against {counts[2] / counts[3]:.0%} before. Check its "
                    "unit and spelling, or fit again on recent cases."
                )
        blank = (
            f"{len(self._blank_rows):,} row(s) have every input blank, so the model cannot judge "
            f"them: row {listed(self._blank_rows, 5)}. Fill in {listed(list(self._codings), 8)}."
        )
        return ([blank] if self._blank_rows else []) + list(found.values())


def differ(counts: Sequence[int] | np.ndarray, least: float, level: float) -> bool:
    """Whether two fractions, each a count and its total, differ significantly and by `least`."""
    if _change(counts) < least:
        return False
    # Fisher's exact test. Importing scipy.stats for it would take longer than a whole `predict`.
    from scipy.special import gammaln, softmax

    now, cases, before, earlier = counts
    events = now + before
    drawn = np.arange(max(0, events - earlier), min(events, cases) + 1)
    cells = np.array([drawn, cases - drawn, events - drawn, earlier - events + drawn])
    probabilities = softmax(-gammaln(cells + 1).sum(axis=0))
    return bool(
        2 * min(probabilities[drawn <= now].sum(), probabilities[drawn >= now].sum()) < level
    )


def _change(counts: Sequence[int] | np.ndarray) -> float:
    return abs(counts[0] / counts[1] - counts[2] / counts[3]) if counts[1] and counts[3] else 0.0


def _marks(encoder: ColumnEncoder, sheet: Sheet) -> dict[str, tuple[str, list[Any]]]:
    """For each of an encoder's columns, its kind and the values that its events go by."""

    def of_numbers(name: str) -> tuple[str, list[Any]]:
        values = sheet.numbers(name, _LIMIT)
        known = np.append(values[~np.isnan(values)], [0.0] if np.isnan(values).all() else [])
        cuts = np.unique(np.quantile(known, _QUANTILES, method="lower")).tolist()
        return "number", [float(known.min()), float(known.max()), *cuts]

    def of_categories(name: str, values: list[str]) -> tuple[str, list[Any]]:
        counts = np.bincount(places_among(values, sheet, name) + 1, minlength=len(values) + 1)[1:]
        return "category", np.argsort(-counts, kind="stable")[:_COMMONEST].tolist()

    match encoder:
        case NumberEncoder(is_date=False):
            return {encoder.column: of_numbers(encoder.column)}
        case NumberEncoder():
            # New cases have later dates as a matter of course.
            return {encoder.column: ("date", [])}
        case CategoryEncoder():
            return {encoder.column: of_categories(encoder.column, encoder.values)}
        case ProbabilityEncoder():
            return {name: of_numbers(name) for name in encoder.sources[:_COMMONEST] if name}
        case PredictionEncoder():
            answers = {encoder.column: of_categories(encoder.column, encoder.classes)}
            return answers | ({encoder.score: of_numbers(encoder.score)} if encoder.score else {})
    return {encoder.column: ("text", [])}


def _events(
    sheet: Sheet, name: str, column: Profile, encoder: ColumnEncoder
) -> Iterator[tuple[str, float, np.ndarray]]:
    """Each event's wording, the least change that matters, and where it holds."""
    kind, marks = column["kind"], column["marks"]
    values = sheet.numbers(name, _LIMIT) if kind == "number" else None
    blank = sheet.blanks(name) if values is None else np.isnan(values)
    if values is not None:
        known = values[~blank]
        least, most, *cuts = marks
        far = np.abs(known - (least + most) / 2) > most - least
        yield f"lie far outside {least:.6g} to {most:.6g}", _LEAST_CHANGE_OF_ODD, far
        yield from ((f"are above {cut:.12g}", _LEAST_CHANGE, known > cut) for cut in cuts)
        yield f"are below {cuts[0]:.12g}", _LEAST_CHANGE, known < cuts[0]
    elif kind == "category":
        names = getattr(encoder, "values", None) or getattr(encoder, "classes", [])
        places = CategoryEncoder(name, names).places(sheet)[~blank]
        yield "hold values that the router does not know", _LEAST_CHANGE_OF_ODD, places < 0
        yield from ((f"are {names[mark]!r}", _LEAST_CHANGE, places == mark) for mark in marks)
    elif isinstance(encoder, WordEncoder):
        vocabulary, rows = set(encoder.words), np.flatnonzero(~blank)
        texts = sheet.select([name]).take(rows).sample(_TEXTS_READ).text(name)
        fractions = [np.mean([w in vocabulary for w in words(text)] or 0) for text in texts]
        yield "are mostly of unknown words", _LEAST_CHANGE, np.array(fractions) < 0.4
    yield "are blank", _LEAST_CHANGE, blank


def unusually_blank(sheet: Sheet, names: Sequence[str], profile: Profile | None) -> np.ndarray:
    """The rows without any input, unless training had such rows to learn from."""
    blank = np.full(len(sheet), bool(names) and not (profile and profile["has_blank_rows"]))
    for name in names:
        if not blank.any():
            break
        blank &= sheet.blanks(name)
    return blank
