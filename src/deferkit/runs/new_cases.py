"""Scoring a saved policy on labelled cases that came after it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from deferkit.core.answers import Answers
from deferkit.core.errors import require
from deferkit.core.records import (
    ANSWERS_FILE,
    DECISIONS_FILE,
    RECORD_FORMAT,
    RESULT_FILE,
    Record,
    read_record,
)
from deferkit.data.tables.entries import Entries, copied_labels
from deferkit.data.tables.labelled import Inputs, LabelledTable, Rows, as_names
from deferkit.data.tables.routes import Routes
from deferkit.policy.answer_selection import covered
from deferkit.policy.base import BasePolicy
from deferkit.policy.drift import DriftMonitor, overlap_warnings
from deferkit.policy.evaluation import Evaluation
from deferkit.policy.routing import cases_in, encoding_for
from deferkit.runs.changes import changes_since
from deferkit.runs.label_free import evaluate_label_free, is_label_free
from deferkit.sheets.labels import canonical
from deferkit.sheets.reading import first_rows, read_sheet
from deferkit.sheets.sheet import listed

# These only divide or describe the training data.
_OF_TRAINING = (
    "path",
    "routes",
    "split",
    "time",
    "encoder",
    "encoding",
    "validation_share",
    "test_share",
)


@dataclass(frozen=True, kw_only=True)
class _NewTable(LabelledTable):
    def inputs(self, rows: Rows) -> Inputs:
        raise TypeError("New cases are read with the policy's own preprocessor.")


def evaluate(
    policy: BasePolicy,
    run: Path,
    path: Path,
    columns: Mapping[str, Any],
    routes: Sequence[Path] = (),
    against: BasePolicy | None = None,
) -> Record:
    """A record's test results. `columns` are keys under `data`, and the rest are as in the run.

    With `routes` it scores what really happened, unless two routers are to be compared.
    """
    if is_label_free(policy, columns):
        require(not against, "Comparing two routers takes true labels. Leave out --against.")
        return evaluate_label_free(policy, run, path, columns, routes)
    config = read_record(run)["config"] if (run / RESULT_FILE).is_file() else {"data": {}}
    # A policy file that has left its folder still tells whether it chooses among reviewers.
    stored, task = {"pool": len(policy.task.experts) == 1} | config["data"], policy.task
    table, warnings = _table(path, stored, {"encoding": encoding_for(policy, path), **columns})
    entries, roles = table.entries(table.read(), config.get("seed", 0), task.classes, True)
    ignored = as_names(config["data"].get("ignore")) + as_names(config["data"].get("time"))
    sheet, groups, *_ = table.cases(entries, roles, ignored)
    others = [sheet.require(name) for name in (*table.expected(), *roles.ids)]
    every = cases_in(policy, sheet, entries.ids, others)
    every = replace(every, labels=entries.labels, groups=groups)
    answers, strangers = _by_the_policys_experts(entries, task.experts, not table.pool)
    logged: dict[str, Any] = {}
    if routes:
        every, logged = Routes.read(routes, entries.ids).as_logged(every, answers, task)
    require((every.labels >= 0).any(), f"No case of {sheet.source} has an outcome. Fill some in.")
    slices = table.slices_of(sheet, np.arange(len(sheet)))
    cases, answers, slices, left_out = covered(policy, every, answers, slices)
    evaluation = Evaluation.of(policy, cases, answers, **({} if against else logged))
    details = evaluation.details(slices)
    if against:
        require(
            against.task.classes == task.classes and len(against.task.experts) == len(task.experts),
            "The two routers differ in their classes or their experts, so they cannot be compared.",
        )
        theirs = cases_in(against, sheet, entries.ids, others)
        theirs = theirs.take(every.labels >= 0) if left_out else theirs
        same = replace(cases, inputs=theirs.inputs, logits=theirs.logits)
        details["against"] = evaluation.against(against, same)
    monitor = DriftMonitor(policy)
    monitor.see_rows(sheet)
    if policy.rule.rate_threshold is None:
        monitor.see_gains(evaluation.verdicts.gain)
    seen: list[str] = []
    if (run / DECISIONS_FILE).is_file():
        warnings += changes_since(run / DECISIONS_FILE, evaluation)
        seen = _seen_in_training(run, entries.ids) if roles.ids else []
    else:
        warnings.append("Without its run's folder, nothing can be compared with training.")
    warnings += seen or overlap_warnings(policy, cases)
    warnings += [*strangers, *left_out, *copied_labels(entries), *monitor.warnings()]
    details["warnings"] = [*warnings, *details["warnings"]]
    head = {"format": RECORD_FORMAT, "config": config, "test": evaluation.scores()}
    return cast(Record, head | details)


def _seen_in_training(run: Path, ids: np.ndarray) -> list[str]:
    """The ledger names only the answered cases, so there may be more."""
    seen = len({*read_sheet(run / ANSWERS_FILE).text("id")} & {*ids})
    warning = (
        f"At least {seen:,} of these ids were used to fit the router. If they are the same cases, "
        "the metrics are too good: leave them out."
    )
    return [warning] if seen else []


def _table(
    path: Path, stored: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[_NewTable, list[str]]:
    """A column that the run named and this file lacks is done without, where it can be."""
    names = {field.name for field in fields(LabelledTable)} - {*_OF_TRAINING}
    keys = {name: value for name, value in stored.items() if name in names}
    if "expert" in given or "correct" in given:
        keys |= {"expert": None, "correct": None}
    keys |= {"label_case": keys.get("label_case") or "same", **given}
    require(keys.get("label"), "Name the column of true outcomes with data.label.")
    sheet, warnings = first_rows(path, expected=[keys["label"]], encoding=keys["encoding"]), []
    require(len(sheet), f"{sheet.source} has a header but no cases. Add a row for each case.")
    for name in ("expert", "correct", "reviewer", "id", "group", "slices"):
        named = as_names(keys.get(name))
        if named and name not in given and not any(map(sheet.find, named)):
            keys[name] = None
            warnings.append(
                f"{sheet.source} has no column {listed(named)}. Name another with --{name}."
            )
    if not (keys.get("expert") or keys.get("correct")):
        keys["reviewer"] = None
        warnings = warnings or ["No answers were read. Name their column with --expert."]
    keys["pool"] = keys.get("pool", True) or not keys.get("reviewer")
    return _NewTable(path=str(path), **keys), warnings


def _by_the_policys_experts(
    entries: Entries, experts: tuple[str, ...], are_named: bool
) -> tuple[np.ndarray, list[str]]:
    """Columns of answers go by name or else by their order, and a log's reviewers by name alone."""
    known, answers = {canonical(name): place for place, name in enumerate(experts)}, entries.answers
    places = np.array([known.get(canonical(name), -1) for name in entries.experts], dtype=int)
    if not are_named and (places < 0).any():
        require(
            len(places) == len(experts),
            f"Give a column of answers for each of the router's experts: {listed(experts)}.",
        )
        places = np.arange(len(experts))
    own = answers.where(places[answers.experts] >= 0)
    table = Answers.of((len(entries.ids), len(experts)), own.rows, places[own.experts], own.values)
    new = [name for name, place in zip(entries.experts, places, strict=True) if place < 0]
    warning = f"The router does not know these reviewers, and sends them nothing: {listed(new, 5)}."
    return table.compact(), [warning] if new else []
