"""From a table's rows to cases, labels and answers. In a log, a case has several rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from deferkit.core.answers import ABSTAINED, NO_ANSWER, WRONG, Answers
from deferkit.core.errors import require
from deferkit.core.streams import case_keys, case_uniforms
from deferkit.core.verdict import Doubt
from deferkit.data.tables import targets
from deferkit.data.tables.answer_metadata import without_drafts
from deferkit.data.tables.repeats import first_filled, one_row_each, repeated_rows, repeats_warning
from deferkit.data.tables.second_opinions import second_opinions
from deferkit.data.tables.table_file import TableFile
from deferkit.preprocessing.tables.answer_columns import read_answers
from deferkit.preprocessing.tables.column_encoders import places_among, spellings
from deferkit.sheets.labels import folded, in_order
from deferkit.sheets.sheet import Sheet, listed

POOL = "pool"
MAX_REVIEWERS = 5000
_FEWEST_TO_TELL_A_COPY = 100
_NO_INPUT = ("label", "expert", "correct", "reviewer", "time", "ignore")
_VOTE = Doubt(
    "Each case's label is the majority of its own answers, which flatters the reviewers. Give "
    "data.label a column of true outcomes if you have one."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Entries:
    """A table's cases. `sheet` has a row for each, and `cases` is the case of each row of `log`."""

    seed: int
    log: Sheet
    cases: np.ndarray
    sheet: Sheet
    id_columns: tuple[str, ...]
    ids: np.ndarray
    classes: tuple[str, ...]
    labels: np.ndarray
    set_aside: int  # cases without a label
    answers: Answers
    experts: tuple[str, ...] = ()
    groups: np.ndarray | None = None  # of cases that share a split
    names: np.ndarray  # what a stable split goes by
    of_answers: Sequence[str] = ()  # columns that describe an answer, and so are no input
    splits: Sequence[np.ndarray] = ()  # the positions of each split's cases, once they are drawn
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def id_column(self) -> str | None:
        """The one that `predict` reads. It takes no id of several columns."""
        return self.id_columns[0] if len(self.id_columns) == 1 else None

    @property
    def train(self) -> np.ndarray:
        return self.splits[0]

    @property
    def is_answered(self) -> np.ndarray:
        return np.isin(np.arange(len(self.ids)), self.answers.rows)

    @cached_property
    def order(self) -> np.ndarray:
        return np.concatenate(self.splits)

    def lots(self, names: np.ndarray, purpose: str = "split") -> np.ndarray:
        """A draw from [0, 1) for each name, fixed by that and the seed."""
        return case_uniforms(case_keys(names), self.seed, purpose)


def read_entries(
    table: TableFile,
    log: Sheet,
    seed: int,
    trained: tuple[str, ...] = (),
    every_case: bool = False,
    ignored: Sequence[str] = (),
) -> Entries:
    """`trained` are the classes of a policy. Without them, the table says what they are."""
    log, notes = without_drafts(log, table.answer_columns)
    entries = _labelled(table, log, seed, trained, every_case or not table.label)
    entries = replace(entries, notes=entries.notes + notes)
    if table.answer_columns:
        entries = _with_answers(table, entries, bool(trained))
    return _with_a_row_each(table, entries, ignored)


def _labelled(
    table: TableFile, log: Sheet, seed: int, trained: tuple[str, ...], every_case: bool
) -> Entries:
    # A row that was cut short must not pass for one whose outcome is not known.
    log.require_whole(table.roles()["label"])
    id_columns = table.id_columns(log)
    ids = targets.read_case_ids(log, id_columns, may_repeat=bool(table.reviewer))
    cases = pa.array(ids, pa.large_string()).dictionary_encode().indices.to_numpy().astype(int)
    classes, said, warnings = table.labels(log, trained)
    if table.is_vote:
        said = np.where(_is_first_answer(table, log, cases), said, -1)
        labels, reason = _majorities(said, cases, len(classes)), "with no majority of two or more"
        warnings.append(_VOTE)
    else:
        fix = "A case has one true label: correct one"
        source, _ = first_filled(log, str(table.label), cases, said + 1, fix)
        labels, reason = said[source], "whose outcome is not known"
    kept = (labels >= 0) | every_case
    labels, first = labels[kept], np.unique(cases, return_index=True)[1][kept]
    sheet, set_aside = log.take(first) if len(first) < len(log) else log, int((~kept).sum())
    if table.label and not (trained and len(labels)):
        lack = "a majority of two answers. Check data.id" if table.is_vote else "a label. Add some"
        require(len(labels), f"No case of {log.source} has {lack}.")
        warnings += targets.check_classes(sheet, log.require(table.label), classes, labels)
    if set_aside:
        log = log.take(np.flatnonzero(kept[cases]))
        cases = (np.cumsum(kept) - 1)[cases[kept[cases]]]
    return Entries(
        seed=seed,
        log=log,
        cases=cases,
        sheet=sheet,
        id_columns=id_columns,
        ids=ids[first],
        classes=classes,
        labels=labels,
        set_aside=set_aside,
        answers=Answers.of((len(labels), 0)),
        names=np.array([*map(folded, ids[first])], dtype=object),
        notes=[f"set aside: {set_aside:,} case(s) {reason}"] if set_aside else [],
        warnings=warnings,
    )


def _with_answers(table: TableFile, entries: Entries, is_trained: bool) -> Entries:
    experts = tuple(map(entries.log.require, table.answer_columns))
    columns = (_said(table, entries, name, is_trained) for name in experts)
    if table.reviewer:
        said, doubts = _without_second_opinions(table, entries, next(columns))
        experts, answers, notes = _of_log(table, entries, said)
    else:
        answers, doubts = Answers.from_columns(columns), []
        counts = zip(experts, np.bincount(answers.experts, minlength=len(experts)), strict=True)
        notes = [f"expert: {name}, with {count:,} answers" for name, count in counts]
    abstentions = np.count_nonzero(answers.values == ABSTAINED)
    if abstentions and table.label:
        notes.append(f"abstentions: {abstentions:,}, after which the model's answer stands")
    notes, warnings = notes + entries.notes, entries.warnings + doubts
    return replace(entries, experts=experts, answers=answers, notes=notes, warnings=warnings)


def _with_a_row_each(table: TableFile, entries: Entries, ignored: Sequence[str]) -> Entries:
    """Also finds the cases that must share a split: those of a group, or with the same inputs."""
    log, sheet, warnings = entries.log, entries.sheet, [*entries.warnings]
    jobs = dict.fromkeys(filter(None, map(log.find, ignored)), "ignore")
    jobs |= {log.require(name): job for job, names in table.roles().items() for name in names}
    columns = [name for name in log.names if jobs.get(name) not in _NO_INPUT]
    groups, names, of_answers = None, entries.names, []
    if len(sheet) < len(log):
        strict = [name for name in columns if jobs.get(name) in ("split", "group", "weight")]
        sheet, varying = one_row_each(log, entries.cases, columns, strict)
        of_answers = [name for name, always in varying.items() if always and name not in jobs]
        warnings += [
            f"The column {name!r} differs between rows of one case. Its first value is used."
            for name in varying
            if name not in of_answers
        ]
    if table.group:
        keys, codes = sheet.keys(table.group)
        sheet.refuse(codes == 0, table.group, "needs a group. Fill it in")
        groups, names = codes - 1, keys[codes]
    elif table.reference != "outcome" and len(sheet) == len(log):
        # Without labels, nothing tells a model's rounded outputs from copies of them.
        others = ("split",) if table.label else ("probabilities", "prediction", "confidence")
        inputs = [c for c in columns if c not in entries.id_columns and jobs.get(c) not in others]
        answers = [name for name, job in jobs.items() if job == "expert"]
        trains = not {"probabilities", "prediction"} & {*jobs.values()}
        twins = repeated_rows(sheet, inputs, entries.labels, answers, trains)
        if twins is not None:
            warnings.append(repeats_warning(sheet, twins, table.split))
            groups, names = np.unique(twins, return_inverse=True)[1], names[twins]
    return replace(
        entries, sheet=sheet, groups=groups, names=names, of_answers=of_answers, warnings=warnings
    )


def _said(table: TableFile, entries: Entries, column: str, is_trained: bool) -> np.ndarray:
    """Each row's answer, from a column of answers or of whether the expert was right."""
    log, classes = entries.log, entries.classes
    if not table.correct:
        # A policy cannot agree with an answer that is none of its classes, as with an abstention.
        is_open = is_trained and table.reference == "expert"
        abstentions = log.distinct(column)[0] if is_open else table.abstentions
        return read_answers(log, column, classes, abstentions)
    is_right = targets.read_grades(log, column, "the expert", table.abstentions)
    labels = entries.labels[entries.cases].clip(min=0)
    wrong = 1 - labels if len(classes) == 2 else WRONG
    return np.where(is_right < 0, is_right, np.where(is_right, labels, wrong))


def _without_second_opinions(
    table: TableFile, entries: Entries, said: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    if table.is_vote or not table.pool:
        return said, []
    labels = entries.labels[entries.cases]
    is_scored = (said != ABSTAINED) & (labels >= 0)
    rows = np.flatnonzero(_is_first_answer(table, entries.log, entries.cases) & is_scored)
    later, warnings = second_opinions(entries.cases[rows], (said == labels)[rows])
    said[rows[later]] = NO_ANSWER
    return said, warnings


def _is_first_answer(table: TableFile, log: Sheet, cases: np.ndarray) -> np.ndarray:
    """A reviewer has one answer to a case: the first that the log gives."""
    rows = np.flatnonzero(log.keys(table.answer_columns[0])[1])
    people, who = log.keys(str(table.reviewer))
    pairs = np.where(who[rows] == 0, -1 - rows, (cases * len(people) + who)[rows])
    return np.isin(np.arange(len(log)), rows[np.unique(pairs, return_index=True)[1]])


def _majorities(said: np.ndarray, cases: np.ndarray, classes: int) -> np.ndarray:
    pairs, votes = np.unique((cases * classes + said)[said >= 0], return_counts=True)
    totals = np.bincount(cases[said >= 0], minlength=cases.max() + 1)
    winners = pairs[(votes > 1) & (2 * votes > totals[pairs // classes])]
    labels = np.full(len(totals), -1)
    labels[winners // classes] = winners % classes
    return labels


def _of_log(
    table: TableFile, entries: Entries, said: np.ndarray
) -> tuple[tuple[str, ...], Answers, list[str]]:
    column, rows = entries.log.require(str(table.reviewer)), np.flatnonzero(said != NO_ANSWER)
    kept = np.flatnonzero(_is_first_answer(table, entries.log, entries.cases)[rows])
    sheet, said, cases, ids = entries.log.take(rows), said[rows], entries.cases[rows], entries.ids
    _, spelt = spellings(sheet, column)
    keys = in_order(spelt.keys() - {""})
    names = tuple(spelt[key] for key in keys)
    reviewers = places_among(names, sheet, column)
    if not table.pool:
        require(len(rows), f"The column {table.answer_columns[0]!r} holds no answer. Fill some in.")
        sheet.refuse(reviewers < 0, column, "needs the reviewer's name")
        require(
            len(names) <= MAX_REVIEWERS,
            f"The column {column!r} names {len(names):,} reviewers, and data.pool=false chooses "
            f"among at most {MAX_REVIEWERS:,}. Check data.reviewer, or leave them as a pool.",
        )
    # Which of a case's answers judges the pool goes by the seed, and not by the rows' order.
    voices = case_keys(ids)[cases[kept]] ^ case_keys([*keys, ""])[reviewers[kept]]
    kept = kept[np.argsort(case_uniforms(voices, entries.seed, "pool"), kind="stable")]
    experts = (POOL,) if table.pool else names
    answers = Answers.of(
        (len(ids), len(experts)), cases[kept], 0 if table.pool else reviewers[kept], said[kept]
    )
    way = "as a pool: a case goes to whoever is free" if table.pool else "to choose among"
    notes = [f"reviewers: {len(names):,} ({listed(names, 3)}) with {len(kept):,} answers, {way}"]
    if len(kept) < len(rows):
        notes.append(f"left out: {len(rows) - len(kept):,} second answer(s) by the same reviewer")
    return experts, answers, notes


def copied_labels(entries: Entries, table: TableFile) -> list[str]:
    """A warning if the labels only repeat the answers, which makes the expert always right."""
    if table.is_vote or table.correct:
        return []
    answers = entries.answers.where(entries.answers.values >= 0)
    is_copy = len(np.unique(answers.rows)) == len(entries.labels) >= _FEWEST_TO_TELL_A_COPY
    if not (is_copy and (answers.values == entries.labels[answers.rows]).all()):
        return []
    warning = Doubt(
        "Every label is the expert's own answer, so the expert cannot be wrong here. If there are "
        "no true outcomes, leave the labels out and use --agreement."
    )
    return [warning]
