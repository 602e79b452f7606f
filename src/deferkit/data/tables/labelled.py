"""What `data=table` and `data=image_folder` share: a file with a row for each labelled case."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from deferkit.core.answers import Answers, AnswersBySplit
from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.hashing import digest, file_digest
from deferkit.data.source import DataSource
from deferkit.data.splitting import check_shares
from deferkit.data.tables import targets
from deferkit.data.tables.splits import SPLITS, divide
from deferkit.preprocessing.base import Preprocessor
from deferkit.preprocessing.encoders.files import encoder_fingerprint
from deferkit.sheets.labels import folded
from deferkit.sheets.reading import Sheet, first_rows, read_sheet
from deferkit.sheets.sheet import listed

Columns = str | tuple[str, ...] | None


@dataclass(frozen=True, eq=False)
class Rows:
    """A table whose labels are read and whose splits are drawn."""

    sheet: Sheet
    id_column: str | None
    classes: tuple[str, ...]
    labels: np.ndarray
    splits: list[np.ndarray]

    @property
    def train(self) -> np.ndarray:
        return self.splits[0]

    @cached_property
    def order(self) -> np.ndarray:
        return np.concatenate(self.splits)


@dataclass(frozen=True, eq=False)
class Inputs:
    """`values` are in `Rows.order`. `show` takes positions in the sheet."""

    values: np.ndarray
    preprocessor: Preprocessor
    show: Callable[[np.ndarray], list[dict[str, Any]]]
    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    given_logits: bool = False


@dataclass(frozen=True, kw_only=True)
class LabelledTable(DataSource):
    """A file with a row for each labelled case. A subclass turns the rows into inputs.

    Args:
        path: The table's file.
        label: The column of true labels.
        expert: The column of an expert's answers, or one for each expert. Blank means not asked.
        id: The column of ids. By default one called `id`, or else cases are numbered from 1.
        split: A column that says `train`, `validation` or `test`.
        group: A column whose rows with the same value stay in one split.
        encoder: A pretrained model that embeds the text or the images.
        validation_share: The share of the cases held out for making choices.
        test_share: The share held out for judging the result.
    """

    path: str | None = None
    label: str | None = None
    expert: Columns = None
    id: str | None = None
    split: str | None = None
    group: str | None = None
    encoder: str | None = None
    validation_share: float = 0.2
    test_share: float = 0.2

    def __post_init__(self) -> None:
        require(self.path, "Name the table's file with data.path=FILE.")
        require(self.label, "Name the column of true labels with data.label=COLUMN.")
        check_shares(self.validation_share, self.test_share)
        require(self.test_share > 0, "data.test_share must be above 0.")
        taken: dict[str, str] = {}
        for role, columns in self.roles().items():
            for column in columns:
                other = taken.get(folded(column))
                require(
                    other is None or {role, other} in ({"id", "group"}, {"id", "image"}),
                    f"The column {column!r} is named in data.{other} and again in data.{role}. "
                    "Give each column one job.",
                )
                taken[folded(column)] = role

    @abstractmethod
    def inputs(self, rows: Rows) -> Inputs:
        """The cases' inputs, from a preprocessor fitted to the training rows."""

    def roles(self) -> dict[str, Sequence[str]]:
        """The columns that have a job other than being a feature, by key."""
        keys = ("label", "expert", "id", "split", "group")
        return {key: as_names(getattr(self, key)) for key in keys}

    def expected(self) -> list[str]:
        """The columns that the settings name."""
        return [column for columns in self.roles().values() for column in columns]

    @property
    def file(self) -> Path:
        """`path`, with `~` expanded."""
        return Path(str(self.path)).expanduser()

    def read(self) -> Sheet:
        """The whole table."""
        return read_sheet(self.file, expected=self.expected())

    def content(self) -> str:
        """A digest of the files that the cases come from."""
        return file_digest(self.file)

    def fingerprint(self) -> str:
        self._glance()
        return digest([self.content(), *encoder_fingerprint(self.encoder)])

    def case_identity(self, seed: int) -> str:
        if (id_column := self._id_column(self._glance())) is None:
            return self.content()
        return digest([folded(name) for name in (self.file.stem, id_column, str(self.label))])

    def load(self, seed: int) -> Dataset:
        self._glance()
        sheet = self.read()
        label, id_column = sheet.require(str(self.label)), self._id_column(sheet)
        experts = tuple(map(sheet.require, as_names(self.expert)))
        classes = targets.read_classes(sheet, label)
        labels = targets.read_labels(sheet, label, classes)
        ids = targets.read_ids(sheet, id_column)
        columns = (targets.read_answers(sheet, column, classes) for column in experts)
        answers = Answers.from_columns(columns) if experts else Answers.of((len(sheet), 0))
        shares = (self.validation_share, self.test_share)
        splits = divide(sheet, labels, shares, seed, self.split, self.group)
        rows = Rows(sheet, id_column, classes, labels, splits)
        warnings = [*targets.doubts_about_classes(sheet, label, classes, labels), *_untrained(rows)]
        inputs = self.inputs(rows)
        values = np.split(inputs.values, np.cumsum([len(split) for split in splits[:-1]]))
        train, validation, test = (
            Cases(ids[split], part, labels[split])
            for split, part in zip(splits, values, strict=True)
        )
        recorded = dict(zip(SPLITS, map(answers.take, splits), strict=True)) if experts else {}
        counts = dict(
            zip(experts, np.bincount(answers.experts, minlength=len(experts)), strict=True)
        )
        return Dataset(
            train,
            validation,
            test,
            classes,
            recorded=AnswersBySplit(recorded),
            recorded_experts=experts,
            preprocessing=inputs.preprocessor.state(),
            given_logits=inputs.given_logits,
            show=_by_id(ids, inputs.show),
            notes=self._notes(rows, counts, inputs.notes),
            warnings=(*warnings, *inputs.warnings),
        )

    def _glance(self) -> Sheet:
        """The first rows, checked, so that a wrong name is refused before a large file is read."""
        sheet = first_rows(self.file, expected=self.expected())
        for column in self.expected():
            sheet.require(column)
        require(len(sheet), f"{sheet.source} has a header but no cases. Add a row for each case.")
        targets.read_classes(sheet, str(self.label))
        return sheet

    def _id_column(self, sheet: Sheet) -> str | None:
        if self.id is not None:
            return sheet.require(self.id)
        return None if "id" in map(folded, self.expected()) else sheet.find("id")

    def _notes(self, rows: Rows, answers: dict[str, int], more: list[str]) -> tuple[str, ...]:
        sheet = rows.sheet
        sizes = ", ".join(f"{len(s):,} {name}" for name, s in zip(SPLITS, rows.splits, strict=True))
        ways = [sheet.require(column) for column in (self.split, self.group) if column]
        counts = np.bincount(rows.labels)
        classes = [f"{name} ({count:,})" for name, count in zip(rows.classes, counts, strict=True)]
        lines = [
            f"label: {sheet.require(str(self.label))}, with the classes {listed(classes)}",
            *(f"expert: {name}, with {count:,} answers" for name, count in answers.items()),
            f"id: {rows.id_column or 'none, so cases are numbered from 1'}",
            *more,
        ]
        title = f"{sheet.source}: {len(sheet):,} cases ({sizes}), split by "
        return (title + (" and ".join(ways) or "class"), *(f"  {line}" for line in lines))


def as_names(columns: Columns) -> tuple[str, ...]:
    """A setting of no column, one or several, as a tuple."""
    return (columns,) if isinstance(columns, str) else tuple(columns or ())


def _untrained(rows: Rows) -> list[str]:
    absent = np.setdiff1d(rows.labels, rows.labels[rows.train])
    names = listed([rows.classes[label] for label in absent])
    return [f"No training case has these classes, so they cannot be learnt: {names}."] * bool(names)


def _by_id(
    ids: np.ndarray, show: Callable[[np.ndarray], list[dict[str, Any]]]
) -> Callable[[Sequence[str]], list[dict[str, Any]]]:
    def show_cases(wanted: Sequence[str]) -> list[dict[str, Any]]:
        asked = set(wanted)
        positions = {case: position for position, case in enumerate(ids) if case in asked}
        return show(np.array([positions[case] for case in wanted], dtype=np.int64))

    return show_cases
