"""What `deferkit train` prints when it ends."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from deferkit.cli.advice import OF_TRAIN, advice, as_text
from deferkit.core.measure import ACCURACY, Measure
from deferkit.core.records import Record
from deferkit.core.verdict import BASELINES, CORRECTED
from deferkit.report.summary import summarise


class Outcome(NamedTuple):
    """A job's record or, if it left none, only its `status` and `message`."""

    label: str
    record: Mapping[str, Any]

    @property
    def scores(self) -> dict[str, float | None]:
        """The fractions in its row. A policy's own classifier is never the model alone."""
        test, baselines = self.record.get("test"), self.record.get("baselines") or {}
        if test is None:
            return {}
        return {
            "team": test["system_accuracy"],
            **{name: baselines.get(name, {}).get("system_accuracy") for name in BASELINES},
            "expert alone": test["expert_accuracy"],
            "coverage": test["coverage"],
        }


def _titles(outcomes: Sequence[Outcome]) -> dict[str, str]:
    """A corrected baseline has a column only if the correction changed it."""
    rows = [outcome.scores for outcome in outcomes if outcome.scores]
    same = [c for plain, c in CORRECTED.items() if all(r[c] in (None, r[plain]) for r in rows)]
    names = ["team", *BASELINES, "expert alone", "coverage"]
    return {name: BASELINES.get(name, name).lower() for name in names if name not in same}


def table(outcomes: Sequence[Outcome]) -> str:
    """A row of test metrics for each run."""
    by_cost = any(Measure.of(outcome.record).is_cost for outcome in outcomes)
    titles = _titles(outcomes)
    rows = [["run", *titles.values(), "answers", *(["team cost"] if by_cost else [])]]
    for outcome in outcomes:
        record = outcome.record
        if not outcome.scores:
            rows.append([outcome.label, record["status"], *[""] * (len(rows[0]) - 2)])
        else:
            metrics = [ACCURACY.text(outcome.scores[name]) for name in titles]
            cost = [Measure(True).text(record["test"]["system_cost"])] if by_cost else []
            rows.append([outcome.label, *metrics, f"{record['expert_answers_used']:,}", *cost])
    return as_text([rows])


def means_table(outcomes: Sequence[Outcome]) -> str:
    """Mean ± standard deviation for runs that differ only in their seed. Empty if none do."""
    groups = defaultdict(list)
    for outcome in outcomes:
        words = [word for word in outcome.label.split() if not word.startswith("seed=")]
        groups[" ".join(words) or "all"].append(outcome)
    most, titles = max(map(len, groups.values())), _titles(outcomes)
    if most == 1:
        return ""
    rows = [["mean over seeds", *titles.values(), "answers", "seeds"]]
    for label, group in groups.items():
        done = [each for each in group if each.record["status"] == "finished"]
        means = [summarise(each.scores[name] for each in done) for name in titles]
        metrics = [
            mean.as_percent() + (f" ({few})" if (few := mean.shortfall(len(done))) else "")
            for mean in means
        ]
        answers = summarise(each.record["expert_answers_used"] for each in done)
        seeds = str(most) if len(done) == most else f"only {len(done)} of {most}"
        rows.append([label, *metrics, answers.as_count(), seeds])
    return as_text([rows])


def summary(record: Record, label: str = "") -> str:
    """One finished run: its row of the table, and its verdict."""
    text = advice(record, OF_TRAIN)
    if record.get("agreement") or record.get("outcomes"):
        return text
    label = label or record["config"]["method"].get("name", "run")
    return f"{table([Outcome(label, record)])}\n\n{text}"
