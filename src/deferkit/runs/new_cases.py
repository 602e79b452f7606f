"""Scoring a saved policy on cases that came after it."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from deferkit.core.answers import Answers
from deferkit.core.cases import Cases
from deferkit.core.errors import require
from deferkit.core.records import RECORD_FORMAT, Record
from deferkit.core.run_folder import DECISIONS_FILE, FITTED_FILE, RESULT_FILE, read_record
from deferkit.core.streams import case_uniforms
from deferkit.data.tables.entries import Entries, copied_labels, read_entries
from deferkit.data.tables.outcomes import OutcomeTable
from deferkit.data.tables.routes import Routes
from deferkit.data.tables.table import Table
from deferkit.data.tables.table_file import TableFile, as_names
from deferkit.data.tables.unlabelled import UnlabelledTable
from deferkit.policy.drift import DriftMonitor
from deferkit.policy.evaluation import Evaluation
from deferkit.policy.fitted_cases import left_out, seen_by_id, seen_by_inputs
from deferkit.policy.policy import Policy
from deferkit.policy.routing import cases_in, named
from deferkit.runs.agreement import check_agreement
from deferkit.runs.changes import changes_since
from deferkit.sheets.labels import canonical
from deferkit.sheets.reading import first_rows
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


def evaluate(
    policy: Policy,
    run: Path,
    path: Path,
    columns: Mapping[str, Any],
    routes: Sequence[Path] = (),
    against: tuple[Policy, Path] | None = None,
) -> Record:
    """A record's test results. `columns` are keys under `data`, and the rest are as in the run.

    With `routes` it scores what really happened, unless two routers are to be compared. It is
    then `against` another policy, with its run. Cases that either was fitted to are left out.
    """
    config = read_record(run)["config"] if (run / RESULT_FILE).is_file() else {"data": {}}
    task, stored = policy.task, config["data"]
    table, warnings = _table(policy, path, stored, columns)
    is_graded = table.reference == "outcome"
    require(
        not against or table.reference == "label",
        "Comparing two routers takes true labels. Leave out --against.",
    )
    require(
        not (routes and is_graded),
        "This router is scored on both models' outcomes. Leave out --routes.",
    )
    seed = config.get("seed", 0)
    ignored = as_names(stored.get("ignore")) + as_names(stored.get("time"))
    entries = read_entries(table, table.read(), seed, task.classes, not is_graded, ignored)
    if entries.set_aside:
        warnings.append(f"{entries.set_aside:,} case(s) without the model's outcome are left out.")
    sheet, groups = entries.sheet, entries.groups
    others = [sheet.require(name) for name in (*table.expected(), *entries.id_columns)]
    cases = cases_in(policy, sheet, entries.ids, others)
    cases = replace(cases, labels=entries.labels, groups=groups)
    answers, strangers = _by_the_policys_experts(entries, task.experts, not table.pool)
    has_ids, routed = bool(entries.id_columns), None
    if routes:
        output = policy.predict(cases)
        outputs = named(task.classes, output.prediction), output.model_confidence
        routed = Routes.read(routes, entries, outputs)
    seen = _seen(policy, run, cases, has_ids)
    if against:
        theirs = replace(cases_in(against[0], sheet, entries.ids, others), labels=cases.labels)
        seen |= _seen(*against, theirs, has_ids)
    warnings += left_out(seen)
    if routed and (known := routed.listed & (cases.labels >= 0)).any():
        # Only cases with an outcome are fitted to, so as many of the others must go with them.
        lots = case_uniforms(cases.keys, seed, "split")
        seen |= (cases.labels < 0) & (lots < seen[known].mean())
    new = np.flatnonzero(~seen)
    if seen.any():
        cases, answers, sheet = cases.take(new), answers[new], sheet.take(new)
        routed = routed and routed.take(new)

    if table.reference == "expert":
        evaluation = check_agreement(policy, cases, answers, routed)
    else:
        cases, logged = routed.as_logged(cases, answers, task) if routed else (cases, {})
        require(
            (cases.labels >= 0).any(), f"No case of {sheet.source} has an outcome. Fill some in."
        )
        slices = table.slices_of(sheet, np.arange(len(sheet)))
        evaluation = Evaluation.of(policy, cases, answers, slices, **({} if against else logged))
        if (run / DECISIONS_FILE).is_file():
            warnings += changes_since(run / DECISIONS_FILE, evaluation)
        else:
            warnings.append("Without its run's folder, nothing can be compared with training.")
    if against:
        theirs = replace(theirs.take(new), labels=cases.labels)
        evaluation = _compared(evaluation, against[0], theirs)

    monitor = DriftMonitor(policy)
    monitor.see_rows(sheet)
    if policy.rule.rate_threshold is None:
        is_whole = len(evaluation.cases) == len(cases)
        monitor.see_gains((evaluation.output if is_whole else policy.predict(cases)).gain)
    warnings += [*strangers, *copied_labels(entries, table), *monitor.warnings()]
    asks_a_person = config.get("expert", {}).get("name") == "person"
    results = evaluation.warning_of(*warnings).results(asks_a_person=asks_a_person)
    return cast(Record, {"format": RECORD_FORMAT, "config": config, **results})


def _compared(evaluation: Evaluation, other: Policy, theirs: Cases) -> Evaluation:
    """`theirs` are the table's cases as the other policy reads them."""
    task = evaluation.policy.task
    require(
        other.task.classes == task.classes and len(other.task.experts) == len(task.experts),
        "The two routers differ in their classes or their experts, so they cannot be compared.",
    )
    if len(evaluation.cases) < len(theirs):
        theirs = theirs.take(theirs.labels >= 0)
    same = replace(evaluation.cases, inputs=theirs.inputs, logits=theirs.logits)
    return replace(evaluation, rival=evaluation.of_another(other, cases=same))


def _seen(policy: Policy, run: Path, cases: Cases, has_ids: bool) -> np.ndarray:
    return seen_by_inputs(policy, cases, seen_by_id(run / FITTED_FILE, policy, cases, has_ids))


def _table(
    policy: Policy, path: Path, stored: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[Table, list[str]]:
    """A column that the run named and this file lacks is done without, where it can be."""
    names = {field.name for field in fields(TableFile)} - {*_OF_TRAINING}
    # A policy file that has left its folder still tells whether it chooses among reviewers.
    keys: dict[str, Any] = {"pool": len(policy.task.experts) == 1}
    keys |= {name: value for name, value in stored.items() if name in names}
    keys |= policy.metadata.outcomes or {}
    keys["id"] = keys.get("id") or policy.metadata.joint_id
    kind = OutcomeTable if policy.metadata.outcomes else Table
    # A certified router can also be scored against true labels, if they are named.
    if policy.metadata.agreement and "label" not in given:
        kind = UnlabelledTable
    if "expert" in given or "correct" in given:
        keys |= {"expert": None, "correct": None}
    keys |= {"label_case": keys.get("label_case") or "same", **given}
    require(
        keys.get("label") or kind is not Table, "Name the column of true outcomes with data.label."
    )
    expected = as_names(keys.get("label") or keys.get("model_correct") or keys.get("expert"))
    sheet, warnings = first_rows(path, expected=expected, encoding=keys.get("encoding")), []
    require(len(sheet), f"{sheet.source} has a header but no cases. Add a row for each case.")
    for name in ("expert", "correct", "reviewer", "id", "group", "slices"):
        named = as_names(keys.get(name))
        if named and name not in given and not any(map(sheet.find, named)):
            keys[name] = None
            warnings.append(
                f"{sheet.source} has no column {listed(named)}. Name another with --{name}."
            )
    if not (keys.get("expert") or keys.get("correct")):
        require(
            kind is not UnlabelledTable, "Name the column of the expert's answers with data.expert."
        )
        keys["reviewer"] = None
        warnings = warnings or ["No answers were read. Name their column with --expert."]
    keys["pool"] = keys["pool"] or not keys.get("reviewer")
    return kind(path=str(path), **keys), warnings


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
