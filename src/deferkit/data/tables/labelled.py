"""What `data=table` and `data=image_folder` share: a file of labelled cases, or a log."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from deferkit.core.answers import NO_ANSWER, AnswersBySplit
from deferkit.core.cases import Cases, Dataset, Slices
from deferkit.core.errors import UserError, require
from deferkit.core.hashing import digest, file_digest
from deferkit.core.streams import case_keys, case_uniforms
from deferkit.data.source import DataSource
from deferkit.data.splitting import check_shares
from deferkit.data.tables import targets
from deferkit.data.tables.checks import guessed_encoding, repeats_warning, untrained
from deferkit.data.tables.entries import Entries, copied_labels, read_entries
from deferkit.data.tables.repeats import one_row_each, repeated_rows
from deferkit.data.tables.routes import Routes
from deferkit.data.tables.rows import CaseRows, Inputs, Roles, Rows
from deferkit.data.tables.rows import Columns as Columns
from deferkit.data.tables.rows import as_names as as_names
from deferkit.data.tables.splits import (
    SPLITS,
    divide,
    divide_by_time,
    groups_of,
    read_times,
    sliced,
)
from deferkit.preprocessing.encoders.files import encoder_fingerprint
from deferkit.sheets.labels import folded
from deferkit.sheets.reading import Sheet, first_rows, read_sheet
from deferkit.sheets.sheet import listed

_RECENT = 0.8
_MAY_SHARE = ({"id", "group"}, {"id", "image"}, {"id", "time"}, {"group", "time"})


@dataclass(frozen=True, kw_only=True)
class LabelledTable(DataSource):
    """A file with a row for each case, or for each answer. A subclass turns cases into inputs.

    Args:
        path: The table's file.
        encoding: Of a text file, such as `cp1250`. By default it is detected.
        label_case: Whether labels that differ only in case are the `same` class or `distinct`.
            By default the same, unless they are short and both are common.
        label: The column of true labels. A case whose label is blank is set aside.
        expert: The column of an expert's answers, or one for each expert. Blank means not asked.
        correct: In place of `expert`, columns that say only whether the expert was right.
        reviewer: The column that names who answered, in a log with a row for each answer.
        pool: Whether a log's reviewers count as one expert: whoever is free.
        abstain: The answers that mean "I will not say". By default `unsure` and the like.
        pending: The labels that mean "not known yet". None stands for `pending` and the like.
        id: The column of ids, or several that together identify a case. By default one called
            `id`, or else cases are numbered from 1.
        split: A column that says `train`, `validation` or `test`.
        group: A column whose rows with the same value stay in one split.
        time: A column of dates or numbers. The latest cases are held out.
        slices: Columns to break the test metrics down by. They keep any other job.
        routes: The files that `deferkit predict` wrote for these cases, if the table is the log of
            a deployed router. They give each case's probability of review.
        splitting: `stable` draws each case's split from its id, so that it stays as the table
            grows. `stratified` spreads each class evenly.
        encoder: A pretrained model that embeds the text or the images.
        validation_share: The fraction of the cases held out for making choices.
        test_share: The fraction held out for judging the result.
    """

    path: str | None = None
    label: str | None = None
    expert: Columns = None
    correct: Columns = None
    reviewer: str | None = None
    pool: bool = True
    abstain: Columns = None
    pending: Columns = ()
    id: Columns = None
    split: str | None = None
    group: str | None = None
    time: str | None = None
    slices: Columns = None
    routes: Columns = None
    encoding: str | None = None
    label_case: Literal["same", "distinct"] | None = None
    splitting: Literal["auto", "stable", "stratified"] = "stratified"
    encoder: str | None = None
    validation_share: float = 0.2
    test_share: float = 0.2

    needs_test_cases: ClassVar[bool] = True
    needs_label: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require(self.path, "Name the table's file with data.path=FILE.")
        require(
            self.label or not self.needs_label,
            "Name the column of true labels with data.label=COLUMN.",
        )
        check_shares(self.validation_share, self.test_share)
        require(self.test_share or not self.needs_test_cases, "data.test_share must be above 0.")
        require(not (self.expert and self.correct), "Give data.expert or data.correct, not both.")
        require(not (self.split and self.time), "Give data.split or data.time, not both.")
        require(
            not self.reviewer or len(as_names(self.expert or self.correct)) == 1,
            "A log has one column of answers. Name it with data.expert, or data.correct.",
        )
        require(
            self.pool or self.reviewer,
            "data.pool=false picks among a log's reviewers. Name their column with data.reviewer.",
        )
        taken: dict[str, str] = {}
        shared = [*_MAY_SHARE, *([{"label", "expert"}] if self.reviewer else [])]
        for role, columns in self.roles().items():
            # The parts of a joint id keep whatever other job they have.
            for column in () if role == "id" and len(columns) > 1 else columns:
                other = taken.get(folded(column))
                require(
                    other is None or {role, other} in shared,
                    f"The column {column!r} is named in data.{other} and again in data.{role}. "
                    "Give each column one job.",
                )
                taken[folded(column)] = role

    @abstractmethod
    def inputs(self, rows: Rows) -> Inputs:
        """The cases' inputs, from a preprocessor fitted to the training rows."""

    def roles(self) -> dict[str, Sequence[str]]:
        """The columns that have a job other than being a feature, by key."""
        keys = ("label", "expert", "correct", "reviewer", "id", "split", "group", "time")
        return {key: as_names(getattr(self, key)) for key in keys}

    def further_classes(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        """Classes that no case of the file has, given those that some have."""
        return ()

    def expected(self) -> list[str]:
        """The columns that the settings name."""
        return [c for columns in (*self.roles().values(), as_names(self.slices)) for c in columns]

    @property
    def file(self) -> Path:
        """`path`, with `~` expanded."""
        return Path(str(self.path)).expanduser()

    def read(self) -> Sheet:
        """The whole table."""
        return read_sheet(self.file, expected=self.expected(), encoding=self.encoding)

    def content(self) -> str:
        """A digest of the files that the cases come from."""
        return file_digest(self.file)

    def fingerprint(self) -> str:
        self._glance()
        routes = [file_digest(Path(path)) for path in as_names(self.routes)]
        return digest([self.content(), *routes, *encoder_fingerprint(self.encoder)])

    def case_identity(self, seed: int) -> str:
        if not (ids := self._id_columns(self._glance())):
            return self.content()
        return digest([folded(name) for name in (self.file.stem, *ids, str(self.label))])

    def entries(
        self, sheet: Sheet, seed: int, classes: tuple[str, ...] = (), every_case: bool = False
    ) -> tuple[Entries, Roles]:
        """The labelled cases and their answers. Without `classes`, those are found in the file."""
        # A row that was cut short must not pass for one whose outcome is not known.
        sheet.require_whole([str(self.label)])
        roles = Roles(
            sheet.require(str(self.label)),
            self._id_columns(sheet),
            tuple(map(sheet.require, as_names(self.expert or self.correct))),
            bool(self.correct),
            self.reviewer and sheet.require(self.reviewer),
            self.pool,
            None if self.abstain is None else as_names(self.abstain),
            None if self.pending is None else as_names(self.pending),
            self.label_case,
            self._exact_classes(),
            self.further_classes,
        )
        return read_entries(sheet, roles, seed, classes, every_case), roles

    def load(self, seed: int) -> Dataset:
        self._glance()
        return self.dataset(self.read(), seed)

    def dataset(self, sheet: Sheet, seed: int) -> Dataset:
        """The one step from a table to cases and answers, for a file and a data frame alike."""
        entries, roles = self.entries(sheet, seed)
        rows, groups, warnings = self._rows(entries, roles, seed)
        inputs = self.inputs(rows)
        order, ends = rows.order, np.cumsum([0, *map(len, rows.splits)])
        groups = None if groups is None else groups[order]
        cases = Cases(entries.ids[order], inputs.values, rows.labels[order], groups, inputs.weights)
        whole_test = None
        if self.needs_test_cases and (entries.set_aside or self.routes):
            cases, whole_test = self._with_the_unlabelled(sheet, seed, cases, rows, inputs)
        train, validation, test = (cases.take(slice(*span)) for span in itertools.pairwise(ends))
        recorded = zip(SPLITS, map(entries.answers.take, rows.splits), strict=True)
        return Dataset(
            train,
            validation,
            test,
            rows.classes,
            recorded=AnswersBySplit(dict(recorded) if entries.experts else {}),
            recorded_experts=entries.experts,
            preprocessing=inputs.preprocessor.state() if inputs.preprocessor else None,
            given_logits=inputs.given_logits,
            show=shown_by_id(entries.ids, inputs.show),
            notes=self._notes(rows, roles, [*entries.notes, *inputs.notes]),
            warnings=(
                *([] if self.encoding else guessed_encoding(rows.sheet)),
                *entries.warnings,
                *warnings,
                *untrained(rows),
                *([] if roles.is_vote or roles.says_only_correct else copied_labels(entries)),
                *inputs.warnings,
            ),
            stakes=inputs.stakes,
            answer_only=inputs.answer_only,
            slices=self.slices_of(rows.sheet, rows.splits[-1]),
            whole_test=whole_test,
        )

    def slices_of(self, sheet: Sheet, rows: np.ndarray) -> Slices:
        """How the cases at these positions are broken down."""
        names = [*map(sheet.require, as_names(self.slices))]
        return {name: sliced(sheet.select([name]).take(rows), name) for name in names}

    def cases(self, entries: Entries, roles: Roles, ignored: Sequence[str] = ()) -> CaseRows:
        """A row for each case, from a log that may have several."""
        log, labels = entries.sheet, entries.labels
        jobs = {log.require(c): role for role, columns in self.roles().items() for c in columns}
        jobs = dict.fromkeys(filter(None, map(log.find, ignored)), "ignore") | jobs
        no_input = ("label", "expert", "correct", "reviewer", "time", "ignore")
        columns = [name for name in log.names if jobs.get(name) not in no_input]
        strict = [name for name in columns if jobs.get(name) in ("split", "group", "weight")]
        sheet, varying = one_row_each(log, entries.cases, columns, strict)
        of_answers = tuple(name for name, always in varying.items() if always and name not in jobs)
        warnings = [
            f"The column {name!r} differs between rows of one case. Its first value is used."
            for name in varying
            if name not in of_answers
        ]
        groups, names = None, np.array([*map(folded, entries.ids)], dtype=object)
        is_stable = self.splitting != "stratified"
        if self.group:
            groups, names = groups_of(sheet, self.group)
        elif len(sheet) == len(log):
            inputs = [
                name for name in columns if name not in roles.ids and jobs.get(name) != "split"
            ]
            if (twins := repeated_rows(sheet, inputs, labels)) is not None:
                is_heeded = (is_stable or bool(self.time)) and not self.split
                warnings.append(repeats_warning(sheet, twins, is_heeded))
                groups, names = (twins, names[twins]) if is_heeded else (None, names)
        return CaseRows(sheet, groups, names if is_stable else None, of_answers, warnings)

    def _rows(
        self, entries: Entries, roles: Roles, seed: int
    ) -> tuple[Rows, np.ndarray | None, list[str]]:
        sheet, groups, names, of_answers, warnings = self.cases(entries, roles)
        labels, fractions = entries.labels, (self.validation_share, self.test_share)
        if self.time:
            times = np.full(len(sheet), np.nan)
            np.fmin.at(times, entries.cases, read_times(entries.sheet, self.time))
            targets.require_filled(sheet, self.time, np.isnan(times), "needs a time. Fill it in")
            units = np.arange(len(sheet)) if groups is None else groups
            splits = divide_by_time(sheet, self.time, times, units, fractions)
            test = times[splits[-1]]
            if (recent := np.mean(test >= np.sort(times)[-len(test)])) < _RECENT:
                warnings.append(
                    f"Only {recent:.0%} of the test cases are among the latest, since a group is "
                    "held out whole and the groups span the whole period. The test will not show "
                    "drift. To see that, fit again without the groups."
                )
        else:
            splits = divide(sheet, labels, fractions, seed, self.split, self.group, names=names)
        id_column = roles.ids[0] if len(roles.ids) == 1 else None
        return Rows(sheet, id_column, entries.classes, labels, splits, of_answers), groups, warnings

    def _with_the_unlabelled(
        self, sheet: Sheet, seed: int, cases: Cases, rows: Rows, inputs: Inputs
    ) -> tuple[Cases, tuple[Cases, Slices] | None]:
        """The labelled cases with their review probabilities, and `Dataset.whole_test`."""
        try:
            everyone, roles = self.entries(sheet, seed, rows.classes, every_case=True)
            whole, _, *_ = self.cases(everyone, roles, as_names(getattr(self, "ignore", None)))
            labels, lots = everyone.labels, case_uniforms(case_keys(everyone.ids), seed, "split")
            is_drawn = (labels < 0) & (lots > 1 - len(rows.splits[-1]) / len(cases))
            drawn = whole.take(np.flatnonzero(is_drawn))
            values = inputs.preprocessor.transform(drawn)  # type: ignore[union-attr]
        except UserError:
            # Without routes, a case that has no outcome need not be readable.
            if self.routes:
                raise
            return cases, None
        places = {case: place for place, case in enumerate(everyone.ids)}
        positions, probability = np.array([places[case] for case in cases.ids]), None
        if self.routes:
            probability, usable = Routes.read(as_names(self.routes), everyone.ids).sample(
                labels >= 0
            )
            labels = np.where(usable, labels, NO_ANSWER)
            # An outcome that is no random sample gets no weight.
            cases = replace(
                cases, review_probability=np.where(usable, probability, np.inf)[positions]
            )
        test = cases.take(slice(len(cases) - len(rows.splits[-1]), None))
        groups = None if test.groups is None else test.groups.max() + 1 + np.arange(len(drawn))
        weights = None if test.weights is None else inputs.preprocessor.weights(drawn)  # type: ignore[union-attr]
        both = np.append(positions[len(cases) - len(test) :], np.flatnonzero(is_drawn))
        test = test.then(
            Cases.unlabelled(values, everyone.ids[is_drawn], groups=groups, weights=weights)
        )
        test = replace(
            test,
            labels=labels[both],
            review_probability=None if probability is None else probability[both],
        )
        return cases, (test, self.slices_of(whole, both))

    def _exact_classes(self) -> tuple[str, ...]:
        return ()

    def _glance(self) -> Sheet:
        """The first rows, checked, so that a wrong name is refused before a large file is read."""
        sheet = first_rows(self.file, expected=self.expected(), encoding=self.encoding)
        for column in self.expected():
            sheet.require(column)
        require(len(sheet), f"{sheet.source} has a header but no cases. Add a row for each case.")
        if self.label:
            targets.read_classes(sheet, self.label, "same")
        return sheet

    def _id_columns(self, sheet: Sheet) -> tuple[str, ...]:
        if self.id:
            return tuple(map(sheet.require, as_names(self.id)))
        return as_names(
            None if any("id" in map(folded, c) for c in self.roles().values()) else sheet.find("id")
        )

    def _notes(self, rows: Rows, roles: Roles, more: list[str]) -> tuple[str, ...]:
        sheet = rows.sheet
        sizes = ", ".join(f"{len(s):,} {name}" for name, s in zip(SPLITS, rows.splits, strict=True))
        ways = [sheet.require(column) for column in (self.split, self.time, self.group) if column]
        usual = "class" if self.splitting == "stratified" else "id"
        counts = np.bincount(rows.labels, minlength=len(rows.classes))
        classes = [f"{name} ({count:,})" for name, count in zip(rows.classes, counts, strict=True)]
        lines = [
            f"label: {roles.label}, with the classes {listed(classes)}",
            f"id: {listed(roles.ids) or 'none, so cases are numbered from 1'}",
            *more,
        ]
        title = f"{sheet.source}: {len(sheet):,} cases ({sizes}), split by "
        return (title + (" and ".join(ways) or usual), *(f"  {line}" for line in lines))


def shown_by_id(
    ids: np.ndarray, show: Callable[[np.ndarray], list[dict[str, Any]]]
) -> Callable[[Sequence[str]], list[dict[str, Any]]]:
    def show_cases(wanted: Sequence[str]) -> list[dict[str, Any]]:
        asked = set(wanted)
        positions = {case: position for position, case in enumerate(ids) if case in asked}
        return show(np.array([positions[case] for case in wanted], dtype=np.int64))

    return show_cases
