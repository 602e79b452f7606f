"""How a column of numbers, dates or categories becomes features."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from deferkit.preprocessing.tables.sentinels import usual_sentinels
from deferkit.sheets.labels import TRUTH, Names, canonical, in_order, is_numeral, unlisted
from deferkit.sheets.sheet import Sheet

Kind = Literal["number", "missing", "category", "word", "embedding", "length", "probability"]
# Far beyond any real case, and small enough that a network's float32 sums stay finite.
LARGEST_FEATURE = 1e12
_LARGEST_NUMBER = 1e100
_FEW_CATEGORIES = 20
# A value of up to so many letters may mean another thing in capitals, unless those are this rare.
_SHORT, _STRAYS = 2, 0.1


@dataclass(frozen=True)
class Feature:
    """One input.

    - `number`: (cell − `centre`) / `scale`, with `fill` for a blank cell. With `is_date`, the
      cell counts as `Sheet.dates` gives it, and `sheets.dates.date_text` turns that back. A
      cell that holds one of `sentinels` counts as blank.
    - `missing`: 1 if the cell is blank, or else 0.
    - `category`: 1 if `canonical` makes the cell and `value` the same.
    - `word`: 1 if the cell has the word `value`.
    - `embedding`: the encoder's dimension `value`, standardised.
    - `length`: (log(1 + the cell's characters) − `centre`) / `scale`.
    - `probability`: the natural logarithm of the given probability of the class `value`.
    """

    column: str
    kind: Kind
    value: str | None = None
    centre: float = 0.0
    scale: float = 1.0
    fill: float | None = None
    is_date: bool = False
    sentinels: tuple[float, ...] = ()

    def description(self) -> dict[str, Any]:
        """As an export holds it, with `sentinels` only if there are any."""
        return {name: value for name, value in vars(self).items() if value != ()}


class ColumnEncoder(ABC):
    """A fitted rule for one column. It is a dataclass of plain values, so it can be stored."""

    column: str

    @abstractmethod
    def features(self) -> list[Feature]: ...

    def columns(self) -> list[str]:
        return [feature.column for feature in self.features()]

    def write(self, sheet: Sheet, out: np.ndarray) -> None:
        """Fill `out`, a row of zeros for each case. `write_numbers` does this for numbers."""
        raise NotImplementedError


@dataclass(frozen=True)
class NumberEncoder(ColumnEncoder):
    column: str
    centre: float
    scale: float
    fill: float
    flags_missing: bool
    is_date: bool
    sentinels: Sequence[float] = ()

    @classmethod
    def fit(cls, sheet: Sheet, column: str, rows: np.ndarray, is_date: bool) -> Self | None:
        """None if the column never varies in those rows."""
        values = _values(sheet, [column], [column] if is_date else [])[0, rows]
        sentinels = usual_sentinels(values)
        known = values[~np.isnan(values) & ~np.isin(values, sentinels)]
        has_blanks = len(known) < len(values)
        if not len(known) or (np.ptp(known) == 0 and not has_blanks):
            return None
        scale = float(known.std()) if np.ptp(known) else 1.0
        centre, fill = float(known.mean()), float(np.median(known))
        return cls(column, centre, scale, fill, has_blanks, is_date, sentinels)

    def features(self) -> list[Feature]:
        rule = self.centre, self.scale, self.fill, self.is_date, tuple(self.sentinels)
        number = Feature(self.column, "number", None, *rule)
        return [number, Feature(self.column, "missing")] if self.flags_missing else [number]


@dataclass(frozen=True)
class WeightEncoder(NumberEncoder):
    """It is only scaled, so that small sample weights keep their precision beside large ones."""

    @classmethod
    def of(cls, sheet: Sheet, column: str, rows: np.ndarray) -> Self:
        size = float(np.sqrt(np.nanmean(np.square([*_values(sheet, [column])[0, rows], 0]))))
        return cls(column, 0.0, size or 1.0, 0.0, False, False)


def write_numbers(
    placed: Sequence[tuple[NumberEncoder, int]], sheet: Sheet, out: np.ndarray
) -> None:
    """All of a table's numbers and dates in one step. Each comes with its first feature's place."""
    encoders = [encoder for encoder, _ in placed]
    dates = {each.column for each in encoders if each.is_date}
    values = _values(sheet, [each.column for each in encoders], dates)
    blank = np.isnan(values)
    for row, (encoder, place) in enumerate(placed):
        if type(encoder) is WeightEncoder:
            problem = "needs the case's sample weight. Give every case a number, 0 or more"
            sheet.refuse(~(values[row] >= 0), encoder.column, problem)
        if encoder.sentinels:
            blank[row] |= np.isin(values[row], encoder.sentinels)
        if encoder.flags_missing:
            out[:, place + 1] = blank[row]
    rules = np.array([(each.fill, each.centre, each.scale) for each in encoders])
    fill, centre, scale = rules.reshape(-1, 3, 1).swapaxes(0, 1)
    # In place, since a chunk of wide rows is large.
    np.copyto(values, fill, where=blank)
    values -= centre
    values /= scale
    values.clip(-LARGEST_FEATURE, LARGEST_FEATURE, out=values)
    out[:, [place for _, place in placed]] = values.T


@dataclass(frozen=True)
class CategoryEncoder(ColumnEncoder):
    """A feature for each of `values`, where "" is the blank cell. Any other value sets none."""

    column: str
    values: list[str]

    @classmethod
    def fit(cls, train: Sheet, column: str, most: int) -> Self | None:
        """Keeps the `most` commonest values. None if the column never varies."""
        counts, names = spellings(train, column, apart=case_pairs(train, column))
        least = 1 if len(counts) <= _FEW_CATEGORIES else 2
        common = sorted(in_order(counts), key=lambda key: -counts[key])[:most]
        kept = in_order(key for key in common if counts[key] >= least)
        return cls(column, [names[key] for key in kept]) if kept and len(counts) > 1 else None

    def features(self) -> list[Feature]:
        return [
            Feature(self.column, "category", value) if value else Feature(self.column, "missing")
            for value in self.values
        ]

    def write(self, sheet: Sheet, out: np.ndarray) -> None:
        places = self.places(sheet)
        rows = np.flatnonzero(places >= 0)
        out[rows, places[rows]] = 1

    def places(self, sheet: Sheet) -> np.ndarray:
        """Each row's position in `values`, or -1. A value is known however it has been stored."""
        texts, codes = sheet.distinct(self.column)
        names, meanings = self._lookup
        found = [
            meanings.get(_meaning(text), -1) if (place := names.find(text)) is None else place
            for text in texts
        ]
        return np.array(found, dtype=np.int64)[codes]

    @cached_property
    def _lookup(self) -> tuple[Names, dict[str, int]]:
        truths = [TRUTH.get(canonical(value), value) for value in self.values if value]
        meanings = [*map(_meaning, self.values)]
        once = {key: place for place, key in enumerate(meanings) if meanings.count(key) == 1}
        # Only in a column of two truth values is 1 the same as true.
        if sorted(map(str, truths)) != ["0", "1"]:
            once = {
                key: place
                for key, place in once.items()
                if canonical(self.values[place]) not in TRUTH
            }
        return Names(self.values), once


def _meaning(text: str) -> str:
    """What survives a change of type: true is 1, 007 is 7, and a time loses its empty fraction."""
    key = canonical(text)
    key = str(TRUTH.get(key, re.sub(r"(?<=:\d\d)\.0+$", "", key)))
    return key.lstrip("0") or "0" if key.isdigit() else key


def case_pairs(sheet: Sheet, column: str) -> set[str]:
    """The keys of short values, such as a and A, that are common in two letter cases."""
    values, codes = sheet.distinct(column)
    tallies = defaultdict(list)
    for count, text in zip(np.bincount(codes).tolist(), values, strict=True):
        if len(text) <= _SHORT and text.isalpha():
            tallies[canonical(text)].append(count)
    return {
        key
        for key, counts in tallies.items()
        if key not in (*TRUTH, "ok", "na")
        and sum(counts) - max(counts) > max(2, _STRAYS * sum(counts))
    }


def spellings(
    sheet: Sheet, column: str, apart: Container[str] = ()
) -> tuple[Counter[str], dict[str, str]]:
    """By canonical key: how many rows hold the value, and its commonest spelling.

    The spellings of a key in `apart` are keys of their own.
    """
    values, codes = sheet.distinct(column)
    counts: Counter[str] = Counter()
    names: dict[str, str] = {}
    tally = zip(np.bincount(codes).tolist(), values, strict=True)
    for count, text in sorted(tally, reverse=True):
        key = text if canonical(text) in apart else canonical(text)
        counts[key] += count
        text = unlisted(text)
        names.setdefault(key, key if not key or is_numeral(text) else " ".join(text.split()))
    return counts, names


def places_among(names: Sequence[str], sheet: Sheet, column: str) -> np.ndarray:
    """For each row, the position of its value among the names, or -1."""
    values, codes = sheet.distinct(column)
    found = map(Names(names).find, values)
    return np.array([-1 if place is None else place for place in found], dtype=np.int64)[codes]


def _values(sheet: Sheet, columns: Sequence[str], dates: Container[str] = ()) -> np.ndarray:
    values = sheet.measures(columns, dates)
    problem = "is too large to be a measurement. Correct it, or leave the cell blank"
    sheet.refuse_among(np.abs(values) > _LARGEST_NUMBER, columns, problem)
    return values
