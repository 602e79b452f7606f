"""Runs without true labels: recording a certificate, and checking such a router on new cases."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from deferkit.core.answers import ABSTAINED, NO_ANSWER
from deferkit.core.cases import Cases
from deferkit.core.errors import require
from deferkit.core.records import RECORD_FORMAT, RESULT_FILE, Interval, Record, read_record
from deferkit.data.tables import targets
from deferkit.data.tables.outcomes import OutcomeTable
from deferkit.data.tables.routes import Routes
from deferkit.data.tables.splits import groups_of
from deferkit.data.tables.table import Table
from deferkit.data.tables.unlabelled import UnlabelledTable
from deferkit.methods.certifying import looks_random
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.intervals import interval_of
from deferkit.policy.base import BasePolicy
from deferkit.policy.drift import DriftMonitor, overlap_warnings
from deferkit.policy.evaluation import Evaluation
from deferkit.policy.routing import cases_in, encoding_for
from deferkit.sheets.reading import first_rows

_KEPT_FROM_TRAINING = ("expert", "correct", "model_correct", "reviewer", "abstain", "label_case")
_NOT_RANDOM = (
    "The kept cases that have an answer are not a random sample, so they say little about the "
    "others."
)


def against_the_expert(policy: BasePolicy, sample: Cases) -> tuple[Evaluation, dict[str, Any]]:
    """The labels are the expert's answers. Only the second result counts the abstentions."""
    answered = sample.take(sample.labels >= 0)
    require(len(answered), "No case has an answer from the expert. Add some.")
    observed = {"observed": _agreement(policy, sample), "abstentions": len(sample) - len(answered)}
    certificate = policy.extras["agreement"] | observed
    return Evaluation.of(policy, answered, answered.labels[:, None]), {"agreement": certificate}


def checked(policy: BasePolicy, cases: Cases, routes: Routes | None = None) -> dict[str, Any]:
    """A record's test results on new cases, whose labels are the expert's answers or missing.

    A deferred case agrees by definition, so only the kept ones need a random sample of answers.
    """
    answered = cases.labels != NO_ANSWER
    is_kept = ~routes.deferred if routes else policy.predict(cases).gain[:, 0] <= 0
    evaluation, found = against_the_expert(policy, cases.take(answered))
    kept, audited = float(is_kept.mean()), answered[is_kept]
    if routes:
        observed = _agreement_as_logged(policy, cases, routes)
        is_random = bool(routes.sample(answered)[0][is_kept].all())
    else:
        is_random = bool(audited.all()) or looks_random(audited, cases.take(is_kept), policy)
        among: Any = _agreement(policy, cases.take(answered & is_kept)) if audited.any() else None
        observed = among and {key: 1 - kept * (1 - end) for key, end in among.items()}
    found["agreement"] |= {
        "observed": observed,
        "new": {
            "cases": len(cases),
            "kept": kept,
            "answers": int(audited.sum()),
            "is_random": is_random,
        },
    }
    details = evaluation.details()
    details["warnings"] += overlap_warnings(policy, cases) + ([] if is_random else [_NOT_RANDOM])
    return {"test": evaluation.scores(), **details, **found}


def _reference(policy: BasePolicy, cases: Cases) -> np.ndarray:
    """An abstention is a class of its own, which the model never gives."""
    return np.where(cases.labels == ABSTAINED, len(policy.task.classes), cases.labels)


def _agreement_as_logged(policy: BasePolicy, cases: Cases, routes: Routes) -> Any:
    said = _reference(policy, cases)
    cases, logged = routes.as_logged(replace(cases, labels=said), said[:, None], policy.task)
    logged |= {"groups": cases.groups, "review_probability": cases.review_probability}
    return interval_of(Decisions(cases.labels, answers=said[:, None], **logged))


def _agreement(policy: BasePolicy, sample: Cases) -> Interval | None:
    said, output = _reference(policy, sample), policy.predict(sample)
    routes = policy.rule.route(output.gain)
    return interval_of(
        Decisions(said, output.prediction, routes, said[:, None], groups=sample.groups)
    )


def is_label_free(policy: BasePolicy, columns: Mapping[str, Any]) -> bool:
    """A certified router can also be scored against true labels, if they are named."""
    return "outcomes" in policy.extras or ("agreement" in policy.extras and "label" not in columns)


def evaluate_label_free(
    policy: BasePolicy, run: Path, path: Path, columns: Mapping[str, Any], routes: Sequence[Path]
) -> Record:
    """`columns` are keys under `data`, and the rest are as in the run."""
    config = read_record(run)["config"] if (run / RESULT_FILE).is_file() else {"data": {}}
    stored, encoding = config["data"], columns.get("encoding") or encoding_for(policy, path)
    keys = {key: stored.get(key) for key in _KEPT_FROM_TRAINING} | policy.extras.get("outcomes", {})
    head = first_rows(path, encoding=encoding)
    for key in ("id", "group"):
        keys[key] = (
            stored[key] if isinstance(stored.get(key), str) and head.find(stored[key]) else None
        )
    keys |= {key: value for key, value in columns.items() if key in {f.name for f in fields(Table)}}
    keys |= {"path": str(path), "encoding": encoding}
    if "agreement" in policy.extras:
        require(keys["expert"], "Name the column of the expert's answers with data.expert.")
        table = UnlabelledTable(**keys)
        sheet = table.read()
        cases = cases_in(policy, sheet, targets.read_case_ids(sheet, table._id_columns(sheet)), [])
        groups = groups_of(sheet, table.group)[0] if table.group else None
        labels = table.answers_in(sheet, policy.task.classes, may_be_new=True)
        routed = Routes.read(routes, cases.ids) if routes else None
        found = checked(policy, replace(cases, labels=labels, groups=groups), routed)
    else:
        require(not routes, "This router is scored on both models' outcomes. Leave out --routes.")
        log = OutcomeTable(**keys)
        entries, roles = log.entries(log.read(), config.get("seed", 0), policy.task.classes)
        sheet, groups, *_ = log.cases(entries, roles)
        cases = replace(
            cases_in(policy, sheet, entries.ids, []), labels=entries.labels, groups=groups
        )
        evaluation = Evaluation.of(policy, cases, entries.answers.compact())
        details = evaluation.details(log.slices_of(sheet, np.arange(len(sheet))))
        details["warnings"] += overlap_warnings(policy, cases)
        if entries.set_aside:
            details["warnings"].append(
                f"{entries.set_aside:,} case(s) without the model's outcome are left out."
            )
        found = {"test": evaluation.scores(), **details, **against_random_routing(evaluation)}
    monitor = DriftMonitor(policy)
    monitor.see_rows(sheet)
    monitor.see_gains(policy.predict(cases).gain)
    found["warnings"] = [*monitor.warnings(), *found["warnings"]]
    return cast(Record, {"format": RECORD_FORMAT, "config": config, **found})


def against_random_routing(evaluation: Evaluation) -> dict[str, Any]:
    """How much better than random calls the router's order is, averaged over all call rates."""
    from scipy.stats import rankdata

    decisions, gain = evaluation.decisions, evaluation.verdicts.gain[:, 0]
    alone = decisions.model_alone().accuracy()
    asked = replace(decisions, assigned=np.zeros(len(gain), int)).accuracy()
    lead = None
    if alone is not None and asked is not None:
        # A case is deferred at this fraction of all rates, and by random routing at half of them.
        lift, added = (rankdata(gain) - 0.5) / len(gain) - 0.5, asked - alone
        values = lift * (added.influence - added.mean)
        ends = {"lowest": -np.abs(lift), "highest": np.abs(lift)}
        lead = replace(added, mean=float(values.mean()), influence=values, **ends)
    return {"outcomes": {"lead_over_random": lead and lead.interval(decisions.groups)}}
