"""A table with no true labels, for `agreement`: the expert's answer is the reference."""

import os
import re
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from deferkit.core.answers import NO_ANSWER
from deferkit.core.cases import Reference
from deferkit.core.errors import require
from deferkit.data.tables import targets
from deferkit.data.tables.entries import Entries
from deferkit.data.tables.routes import Routes
from deferkit.data.tables.table import Table
from deferkit.data.tables.table_file import Labels, as_names
from deferkit.data.tables.table_source import Inputs
from deferkit.preprocessing.tables.probabilities import classes_without_cases
from deferkit.sheets.labels import Names, canonical, sorted_names
from deferkit.sheets.sheet import Sheet

# These cases never train a model, however the budget grows, so that they can certify it.
_HELD_OUT = 1 / 3
_RARE = 0.05
_WITH_LABELS = (
    "label",
    "correct",
    "model_correct",
    "reviewer",
    "split",
    "time",
    "weight",
    "slices",
)


@dataclass(frozen=True, kw_only=True)
class UnlabelledTable(Table):
    """Its data set has no test cases, and `NO_ANSWER` for every label."""

    reference: ClassVar[Reference] = "expert"
    needs_test_cases: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for key in _WITH_LABELS:
            require(
                not getattr(self, key),
                f"With agreement, the expert's answer is the reference. Leave out data.{key}.",
            )
        require(
            len(as_names(self.expert)) < 2,
            "The system can agree with only one expert. Name one column in data.expert.",
        )
        require(
            {self.validation_share, self.test_share} <= {Table.validation_share, Table.test_share},
            "With agreement, a third of the cases is held out. Leave out data.validation_share "
            "and data.test_share.",
        )
        super().__post_init__()

    def labels(self, sheet: Sheet, trained: tuple[str, ...]) -> Labels:
        return trained or self._classes(sheet), np.full(len(sheet), NO_ANSWER), []

    def inputs(self, entries: Entries) -> Inputs:
        inputs = super().inputs(entries)
        if not self.routes:
            return inputs
        routes = Routes.read(as_names(self.routes), entries)
        lots = entries.lots(entries.ids, "labelled")
        sample = routes.uniform_sample(entries.is_answered, lots)[entries.order]
        return replace(inputs, details=inputs.details | {"random_sample": sample})

    def _splits(self, entries: Entries) -> tuple[np.ndarray, list[str]]:
        splits = (entries.lots(entries.names) < _HELD_OUT).astype(int)
        require(np.ptp(splits), f"{entries.sheet.source} has too few cases or groups. Add more.")
        return splits, []

    def _classes(self, sheet: Sheet) -> tuple[str, ...]:
        """As they were named, or else all that the model's columns and the answers hold."""
        if self.classes:
            return as_names(self.classes)
        found: list[str] = []
        words = {*map(canonical, self.abstentions)}
        for column in as_names(self.expert) + as_names(self.prediction):
            earlier = Names(found)
            names = targets.read_classes(sheet, column, self.label_case)
            words |= _remarks(sheet, column) if column == self.prediction else set()
            found += [n for n in names if canonical(n) not in words and earlier.find(n) is None]
        columns = as_names(self.probabilities)
        if len(columns) > max(1, len(found)):
            further = classes_without_cases(columns, found) if found else ()
            found = [*found, *further] if further else _named_by(columns)
        require(
            len(found) > 1 or not (columns or self.prediction),
            "The model's columns and the answers do not show every class. List them in "
            "data.classes.",
        )
        return sorted_names(found)


def _remarks(sheet: Sheet, column: str) -> set[str]:
    """Rare cells that are far wordier than the model's usual answer, such as an apology."""
    keys, codes = sheet.keys(column)
    words = np.array([len(key.split()) for key in keys])
    is_rare = np.bincount(codes, minlength=len(keys)) < _RARE * len(sheet)
    return {*keys[is_rare & (words > 2 * max(1, np.median(words[codes])))]}


def _named_by(columns: tuple[str, ...]) -> list[str]:
    """The classes in names of one form, such as p_cat, P(cat) or prob1."""
    start = os.path.commonprefix(columns).rstrip("0123456789")  # noqa: RUF071 (no paths)
    if not all(column[len(start) :].isdecimal() for column in columns):
        start = re.sub(r"[^\W_]+$", "", start)
    return [column[len(start) :].rstrip(")]") for column in columns]
