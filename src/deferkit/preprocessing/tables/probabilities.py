"""An existing classifier's probabilities, as the last features of each case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from deferkit.core.errors import UserError, require
from deferkit.preprocessing.tables.column_encoders import ColumnEncoder, Feature
from deferkit.sheets.labels import Names, canonical, folded
from deferkit.sheets.sheet import Sheet, listed

# Keeps the logarithm of a rounded-off probability finite.
SMALLEST = 1e-6
# Room for probabilities that were rounded to two decimals.
_SLACK_FOR_EACH_CLASS = 0.0051
_MOST_SLACK = 0.1


@dataclass(frozen=True)
class ProbabilityEncoder(ColumnEncoder):
    """`sources` has a column for each class. One of two classes may have None: it gets the rest."""

    column: str
    classes: list[str]
    sources: list[str | None]

    @classmethod
    def match(cls, columns: Sequence[str], classes: Sequence[str]) -> Self:
        """By name if each column names a class, or else in the classes' order."""
        require(
            len(columns) == len(classes) or (len(columns), len(classes)) == (1, 2),
            f"data.probabilities names {len(columns)} column(s), but there are {len(classes)} "
            f"classes: {listed(classes)}. Give a column for each.",
        )
        named = [_class_named(column, classes) for column in columns]
        places = list(range(len(classes) - len(columns), len(classes)))
        if None not in named and len(set(named)) == len(named):
            places = [place for place in named if place is not None]
        elif any(name not in (None, place) for name, place in zip(named, places, strict=True)):
            raise UserError(
                f"It is unclear which of the columns {listed(columns)} belongs to which of the "
                f"classes {listed(classes)}. Name each after its class, like p_{classes[0]}."
            )
        by_place = dict(zip(places, columns, strict=True))
        return cls(columns[0], list(classes), [by_place.get(n) for n in range(len(classes))])

    @property
    def goes_by_order(self) -> bool:
        """Whether a column's name leaves its class open."""
        return any(_class_named(source, self.classes) is None for source in self.sources if source)

    def features(self) -> list[Feature]:
        return [
            Feature(source or self.column, "probability", name)
            for source, name in zip(self.sources, self.classes, strict=True)
        ]

    def write(self, sheet: Sheet, out: np.ndarray) -> None:
        table = np.stack([_shares(sheet, source) for source in self.sources if source], axis=1)
        if None in self.sources:
            table = np.insert(table, self.sources.index(None), 1 - table[:, 0], axis=1)
        total = table.sum(axis=1)
        slack = min(_SLACK_FOR_EACH_CLASS * len(self.classes), _MOST_SLACK)
        if (wrong := np.abs(total - 1) > slack).any():
            position = int(wrong.argmax())
            raise UserError(
                f"{sheet.where(position)}: the probabilities add up to {total[position]:.4g}. "
                "Give probabilities that add up to 1, not scores or logits."
            )
        out[:] = np.log(np.maximum(table / total[:, None], SMALLEST))


def classes_without_cases(columns: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """Those that further columns name, where all the names have one form, such as p_CLASS."""
    if len(columns) <= len(classes):
        return ()
    for column in columns:
        before, found, after = column.lower().rpartition(classes[0].lower())
        if found and all(
            c.lower().startswith(before) and c.lower().endswith(after) for c in columns
        ):
            names = [c[len(before) : len(c) - len(after)] for c in columns]
            further = tuple(name for name in names if Names(classes).find(name) is None)
            if all(further) and len(further) == len(columns) - len(classes):
                return further
    return ()


def _shares(sheet: Sheet, column: str) -> np.ndarray:
    values = sheet.numbers(column)
    problem = "is not a probability. Give every case a number from 0 to 1"
    sheet.refuse(~(np.abs(values - 0.5) <= 0.5 + SMALLEST), column, problem)
    return values


def _class_named(column: str, classes: Sequence[str]) -> int | None:
    """The class in a name such as `p_cat`, `P(cat)` or `prob1`. The longest fit wins."""
    name, fits = folded(column), {}
    for place, key in enumerate(map(canonical, classes)):
        if _spaced(key) in _spaced(name) or (key in name and not any(map(str.isalnum, key))):
            # Signs tell apart classes that have the same words, such as <=50K and >50K.
            fits[place] = len(_spaced(key)), len(key) if key in name else 0
    best = [place for place, fit in fits.items() if fit == max(fits.values())]
    require(
        len(best) < 2,
        f"The column {column!r} fits the classes {listed([classes[place] for place in best])} "
        f"equally well. Name it after its class, like p_{classes[0]}.",
    )
    return best[0] if best else None


def _spaced(text: str) -> str:
    pieces = re.findall(r"[^\W\d_]+|(?:(?<![^\W_])-)?\d+", text)
    return f" {' '.join(pieces) or text} "
