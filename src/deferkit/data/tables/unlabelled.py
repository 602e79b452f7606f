"""A table with no true labels, for `agreement`: the expert's answer is the reference."""

import os
import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from deferkit.core.answers import NO_ANSWER
from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.streams import case_keys, case_uniforms
from deferkit.data.tables import targets
from deferkit.data.tables.checks import guessed_encoding
from deferkit.data.tables.routes import Routes
from deferkit.data.tables.rows import Rows, as_names, shown_by_id
from deferkit.data.tables.splits import SPLITS, groups_of
from deferkit.data.tables.table import Table
from deferkit.preprocessing.tables.answer_columns import read_answers
from deferkit.preprocessing.tables.predictions import PredictionEncoder
from deferkit.sheets.labels import Names, canonical, folded, sorted_names
from deferkit.sheets.sheet import Sheet, listed

# These cases never train a model, however the budget grows, so that they can certify it.
_HELD_OUT = 1 / 3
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

    needs_label: ClassVar[bool] = False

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

    def answers_in(
        self, sheet: Sheet, classes: tuple[str, ...], may_be_new: bool = False
    ) -> np.ndarray:
        """Each row's recorded answer. If answers `may_be_new`, an unknown one is an abstention."""
        if not self.expert:
            return np.full(len(sheet), NO_ANSWER)
        column, names = as_names(self.expert)[0], Names(classes)
        new = [
            text for text in sheet.distinct(column)[0] if may_be_new and names.find(text) is None
        ]
        return read_answers(sheet, column, classes, [*self.abstentions, *new])

    def dataset(self, sheet: Sheet, seed: int) -> Dataset:
        columns, classes = self._id_columns(sheet), self._classes(sheet)
        ids, said = targets.read_case_ids(sheet, columns), self.answers_in(sheet, classes)
        groups, names = groups_of(sheet, self.group) if self.group else (None, map(folded, ids))
        is_held_out = case_uniforms(case_keys(names), seed, "split") < _HELD_OUT
        require(np.ptp(is_held_out * 1), f"{sheet.source} has too few cases or groups. Add more.")
        splits = [np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out), np.arange(0)]
        labels = np.full(len(sheet), NO_ANSWER)
        rows = Rows(sheet, columns[0] if len(columns) == 1 else None, classes, labels, splits)
        inputs, order, first = self.inputs(rows), rows.order, len(splits[0])
        cases = Cases(ids[order], inputs.values, labels, None if groups is None else groups[order])
        recorded = {name: said[split, None] for name, split in zip(SPLITS, splits, strict=True)}
        sample = None
        if self.routes:
            lots = case_uniforms(case_keys(ids), seed, "labelled")
            routes = Routes.read(as_names(self.routes), ids)
            sample = routes.uniform_sample(said != NO_ANSWER, lots)[order]
        lines = [
            f"classes: {listed(classes) or 'whatever the expert answers'}",
            f"answers in the table: {(said != NO_ANSWER).sum():,}",
            *inputs.notes,
        ]
        return Dataset(
            cases.take(slice(first)),
            cases.take(slice(first, None)),
            cases.take(slice(0)),
            classes,
            recorded=recorded if self.expert else {},
            recorded_experts=tuple(map(sheet.require, as_names(self.expert))),
            preprocessing=inputs.preprocessor.state() if inputs.preprocessor else None,
            given_logits=inputs.given_logits,
            show=shown_by_id(ids, inputs.show),
            notes=(f"{sheet.source}: {len(sheet):,} cases", *(f"  {line}" for line in lines)),
            warnings=(*([] if self.encoding else guessed_encoding(sheet)), *inputs.warnings),
            answer_only=inputs.answer_only,
            random_sample=sample,
        )

    def _classes(self, sheet: Sheet) -> tuple[str, ...]:
        """As they were named, or else all that the model's columns and the answers hold."""
        if self.classes:
            return as_names(self.classes)
        found: list[str] = []
        words = {*map(canonical, self.abstentions)}
        for column in as_names(self.expert) + as_names(self.prediction):
            earlier = Names(found)
            names = targets.read_classes(sheet, column, self.label_case)
            found += [n for n in names if canonical(n) not in words and earlier.find(n) is None]
        columns = as_names(self.probabilities)
        if len(columns) > max(1, len(found)):
            further = self.further_classes(tuple(found)) if found else ()
            found = [*found, *further] if further else _named_by(columns)
        require(
            len(found) > 1 or not (columns or self.prediction),
            "The model's columns and the answers do not show every class. List them in "
            "data.classes.",
        )
        return sorted_names(found)

    def _prediction(self, rows: Rows, column: str, score: str | None) -> PredictionEncoder:
        """No answer may shape what it certifies, so a higher score simply means a surer model."""
        fields = column, score, list(rows.classes), list(self.abstentions), 0
        scores = rows.sheet.numbers(score) if score else np.zeros(0)
        scores = scores[~np.isnan(scores)]
        if len(scores) and 1 / len(rows.classes) <= scores.min() <= scores.max() <= 1:
            return PredictionEncoder(*fields, is_share=True, slope=1.0)
        centre, spread = (float(scores.mean()), float(scores.std())) if len(scores) else (0.0, 0.0)
        return PredictionEncoder(*fields, centre=centre, slope=0.5 / (spread or 1), intercept=2.0)


def _named_by(columns: tuple[str, ...]) -> list[str]:
    """The classes in names of one form, such as p_cat, P(cat) or prob1."""
    start = os.path.commonprefix(columns).rstrip("0123456789")  # noqa: RUF071 (no paths)
    if not all(column[len(start) :].isdecimal() for column in columns):
        start = re.sub(r"[^\W_]+$", "", start)
    return [column[len(start) :].rstrip(")]") for column in columns]
