"""The one path from a table to a data set, whatever counts as right and whatever the inputs are."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from deferkit.core.answers import NO_ANSWER, AnswersBySplit
from deferkit.core.cases import Cases, Dataset, Slices
from deferkit.core.errors import UserError
from deferkit.data.tables.answer_metadata import filled_in_review
from deferkit.data.tables.entries import Entries, copied_labels, read_entries
from deferkit.data.tables.routes import Routes
from deferkit.data.tables.splits import SPLITS, divide, divide_by_time, sliced
from deferkit.data.tables.table_file import TableFile, as_names
from deferkit.preprocessing.restoring import Preprocessor
from deferkit.sheets.sheet import Sheet, listed

Show = Callable[[np.ndarray], list[dict[str, Any]]]


@dataclass(frozen=True, eq=False)
class Inputs:
    """`values` and `weights` are in `Entries.order`. `show` takes positions in its sheet."""

    values: np.ndarray
    preprocessor: Preprocessor | None
    show: Show
    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    weights: np.ndarray | None = None
    details: dict[str, Any] = field(default_factory=dict)  # further fields of the `Dataset`


@dataclass(frozen=True, kw_only=True)
class TableSource(TableFile):
    """Reads and splits a `TableFile`'s cases. A subclass turns them into inputs."""

    @abstractmethod
    def inputs(self, entries: Entries) -> Inputs:
        """The cases' inputs, from a preprocessor fitted to the training rows."""

    def load(self, seed: int) -> Dataset:
        self._glance()
        return self.dataset(self.read(), seed)

    def dataset(self, sheet: Sheet, seed: int) -> Dataset:
        """The one step from a table to cases and answers, for a file and a data frame alike."""
        entries = read_entries(self, sheet, seed)
        of_case, doubts = self._splits(entries)
        splits = [np.flatnonzero(of_case == split) for split in range(len(SPLITS))]
        named = {sheet.find(n) for names in (*self.roles().values(), ["id"]) for n in names}
        others = [name for name in sheet.names if name not in named]
        late = filled_in_review(sheet, others, self.answer_columns)
        entries = replace(entries, splits=splits, of_answers=[*entries.of_answers, *late])
        inputs, order, labels = self.inputs(entries), entries.order, entries.labels
        groups = None if entries.groups is None else entries.groups[order]
        cases = Cases(entries.ids[order], inputs.values, labels[order], groups, inputs.weights)
        whole_test = None
        if self.needs_test_cases and (entries.set_aside or self.routes):
            cases, whole_test = self._with_the_unlabelled(sheet, cases, entries, inputs)
        ends = np.cumsum([0, *map(len, splits)])
        train, validation, test = (cases.take(slice(*span)) for span in itertools.pairwise(ends))
        recorded = zip(SPLITS, map(entries.answers.take, splits), strict=True)
        absent = listed([entries.classes[n] for n in np.setdiff1d(labels, train.labels)])
        if absent:
            doubts += [f"No training case has these classes, so they cannot be learned: {absent}."]
        return Dataset(
            train,
            validation,
            test,
            entries.classes,
            recorded=AnswersBySplit(dict(recorded) if entries.experts else {}),
            recorded_experts=entries.experts,
            preprocessing=inputs.preprocessor.state() if inputs.preprocessor else None,
            show=partial(_shown_by_id, entries.ids, inputs.show),
            notes=self._notes(entries, [*entries.notes, *inputs.notes]),
            warnings=(*entries.warnings, *doubts, *copied_labels(entries, self), *inputs.warnings),
            slices=self.slices_of(entries.sheet, splits[-1]),
            whole_test=whole_test,
            reference=self.reference,
            **inputs.details,
        )

    def slices_of(self, sheet: Sheet, rows: np.ndarray) -> Slices:
        """How the cases at these positions are broken down."""
        names = [*map(sheet.require, as_names(self.slices))]
        return {name: sliced(sheet.select([name]).take(rows), name) for name in names}

    def _splits(self, entries: Entries) -> tuple[np.ndarray, list[str]]:
        """Each case's split, and any warning about them."""
        return divide_by_time(self, entries) if self.time else (divide(self, entries), [])

    def _with_the_unlabelled(
        self, sheet: Sheet, cases: Cases, entries: Entries, inputs: Inputs
    ) -> tuple[Cases, tuple[Cases, Slices] | None]:
        """The labelled cases with their review probabilities, and `Dataset.whole_test`."""
        tested = slice(len(cases) - len(entries.splits[-1]), None)
        try:
            everyone = read_entries(self, sheet, entries.seed, entries.classes, every_case=True)
            labels, lots = everyone.labels, everyone.lots(everyone.ids)
            is_drawn = (labels < 0) & (lots > 1 - len(entries.splits[-1]) / len(cases))
            drawn = everyone.sheet.take(np.flatnonzero(is_drawn))
            values = inputs.preprocessor.transform(drawn)  # type: ignore[union-attr]
        except UserError:
            # Without routes, a case that has no outcome need not be readable.
            if self.routes:
                raise
            return cases, None
        positions, probability = np.flatnonzero(labels >= 0)[entries.order], None
        if self.routes:
            routes = Routes.read(as_names(self.routes), everyone)
            probability, usable = routes.sample(labels >= 0)
            labels = np.where(usable, labels, NO_ANSWER)
            # An outcome that is no random sample gets no weight.
            known = np.where(usable, probability, np.inf)
            cases = replace(cases, review_probability=known[positions])
        test = cases.take(tested)
        groups = None if test.groups is None else test.groups.max() + 1 + np.arange(len(drawn))
        weights = None if test.weights is None else inputs.preprocessor.weights(drawn)  # type: ignore[union-attr]
        others = Cases.unlabelled(values, everyone.ids[is_drawn], groups=groups, weights=weights)
        both = np.append(positions[tested], np.flatnonzero(is_drawn))
        reviewed = None if probability is None else probability[both]
        test = replace(test.then(others), labels=labels[both], review_probability=reviewed)
        return cases, (test, self.slices_of(everyone.sheet, both))

    def _notes(self, entries: Entries, more: list[str]) -> tuple[str, ...]:
        sheet, classes = entries.sheet, entries.classes
        title = f"{sheet.source}: {len(sheet):,} cases"
        lines = [f"classes: {listed(classes) or 'whatever the expert answers'}"]
        if self.label:
            sizes = [f"{len(s):,} {name}" for name, s in zip(SPLITS, entries.splits, strict=True)]
            ways = [sheet.require(name) for name in (self.split, self.time, self.group) if name]
            usual = "class" if self.splitting == "stratified" else "id"
            title += f" ({listed(sizes)}), split by {' and '.join(ways) or usual}"
            counts = np.bincount(entries.labels, minlength=len(classes))
            named = [f"{name} ({count:,})" for name, count in zip(classes, counts, strict=True)]
            lines = [f"label: {sheet.require(self.label)}, with the classes {listed(named)}"]
        lines.append(f"id: {listed(entries.id_columns) or 'none, so cases are numbered from 1'}")
        return (title, *(f"  {line}" for line in (*lines, *more)))


def _shown_by_id(ids: np.ndarray, show: Show, wanted: Sequence[str]) -> list[dict[str, Any]]:
    asked = set(wanted)
    positions = {case: position for position, case in enumerate(ids) if case in asked}
    return show(np.array([positions[case] for case in wanted], dtype=np.int64))
