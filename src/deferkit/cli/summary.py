"""What `deferkit train` prints when it ends."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from deferkit.core.records import Record
from deferkit.report.summary import summarise
from deferkit.report.verdicts import Measure, bound_text, rare_classes, verdict_on
from deferkit.report.wording import count_text, percent_text, printable, shortened

_COLUMNS = ("team", "model alone", "threshold", "expert alone", "coverage", "answers")
_STEPS = {
    "model": "the model as it is",
    "correction": "with corrected probabilities",
    "threshold": "with a confidence threshold",
    "router": "with the router",
    "combining": "with combining",
}
_CLASSES_SHOWN = 3


class Outcome(NamedTuple):
    """How a job ended. Without a record, `problem` says why."""

    label: str
    record: Record | None = None
    problem: str = ""
    is_mistake: bool = False

    @property
    def status(self) -> str:
        if self.record is not None:
            return self.record["status"]
        return "refused" if self.is_mistake else "unfinished"

    @property
    def message(self) -> str:
        return self.problem if self.record is None else self.record.get("message", "")


def figures_of(record: Record) -> list[float | None]:
    """The shares in a row of the table. A policy's own classifier is never the model alone."""
    test = record["test"]
    assert test is not None
    alone, threshold = (Measure(False).figure(record, of) for of in ("model_alone", "threshold"))
    return [test["system_accuracy"], alone, threshold, test["expert_accuracy"], test["coverage"]]


def table(outcomes: Sequence[Outcome]) -> str:
    """A row of test metrics for each run."""
    by_cost = any(Measure.of(outcome.record or {}).is_cost for outcome in outcomes)
    rows = [["run", *_COLUMNS, *(["team cost"] if by_cost else [])]]
    for outcome in outcomes:
        record = outcome.record
        if record is None or record["test"] is None:
            rows.append([outcome.label, outcome.status, *[""] * (len(rows[0]) - 2)])
        else:
            metrics = map(_percent, figures_of(record))
            cost = [Measure(True).text(record["test"]["system_cost"])] if by_cost else []
            rows.append([outcome.label, *metrics, f"{record['expert_answers_used']:,}", *cost])
    return _aligned(rows)


def means_table(outcomes: Sequence[Outcome]) -> str:
    """Mean ± standard deviation for runs that differ only in their seed. Empty if none do."""
    groups = defaultdict(list)
    for outcome in outcomes:
        if outcome.record is not None and outcome.status == "finished":
            words = [word for word in outcome.label.split() if not word.startswith("seed=")]
            groups[" ".join(words) or "all"].append(outcome.record)
    if all(len(records) == 1 for records in groups.values()):
        return ""
    rows = [["mean over seeds", *_COLUMNS, "seeds"]]
    for label, records in groups.items():
        columns = zip(*map(figures_of, records), strict=True)
        answers = summarise(record["expert_answers_used"] for record in records)
        metrics = [percent_text(summarise(column)) for column in columns]
        rows.append([label, *metrics, count_text(answers), str(len(records))])
    return _aligned(rows)


def _aligned(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def verdict(record: Record) -> str:
    """Whether the team is really better, in words and in the user's measure."""
    test, intervals, measure = record["test"], record.get("intervals"), Measure.of(record)
    if test is None or intervals is None:
        return ""
    lines = [
        f"{intervals['level']:.0%} intervals, from {test['cases']:,} test cases "
        f"({test['answered_cases']:,} with an expert's answer):",
        f"  team {measure.name}: {measure.with_span(measure.team(record))}",
    ]
    # The table above already has their accuracies.
    rivals = comparisons(record, "the model alone", "the expert alone", measure.is_cost)
    lines += [f"  against {line}" for line in rivals]
    lines += [bound_text(bound)] if (bound := record.get("error_bound")) else []
    return "\n".join([*lines, *particulars(record, "combine=true")])


def comparisons(record: Record, model: str, expert: str, with_results: bool = True) -> list[str]:
    """The team against each baseline. `model` and `expert` are the names of those two alone."""
    measure, rivals = Measure.of(record), {}
    if not record.get("baselines"):
        model = "its own classifier (no baseline was trained)"
    rivals[model] = "classifier", "model_alone"
    if record.get("baselines") and record.get("has_confidence", True):
        rivals["a confidence threshold"] = "threshold", "threshold"
    lines = []
    for name, (over, of) in (rivals | {expert: ("expert", "expert")}).items():
        if with_results and (theirs := measure.figure(record, of)) is not None:
            name += f" ({measure.text(theirs)})"
        lines.append(f"{name}: {measure.comparison(measure.gain(record, over))}")
    return lines


def particulars(record: Record, combine: str) -> list[str]:
    """What follows any verdict. `combine` is how the command turns combining on."""
    measure = Measure.of(record)
    lines = [
        *_steps(record, measure),
        *_loads(record, measure),
        *_rare_classes(record),
        *_slices(record, measure),
    ]
    if (other := record.get("combining")) and other["gain"]:
        load = f"{1 - other['coverage']:.0%}"
        gain = measure.comparison(other["gain"])
        lines.append(f"Switching to {combine}, with {load} reviewed: {gain}")
    return lines + [f"warning: {text}" for text in record.get("warnings", [])]


def _steps(record: Record, measure: Measure) -> list[str]:
    """The comparisons above it are with the corrected model, which this table shows apart."""
    rows = [["step", "reviewed", measure.name, "gain over the step above"]]
    notes = []
    for step in record.get("steps", []):
        gain = "" if step["name"] == "model" else measure.change(step["gain"])
        result = measure.with_span(step["result"])
        if step["name"] == "correction" and verdict_on(step["gain"]) == "worse":
            notes.append(
                "Correcting (recalibrating) the probabilities lost on these cases. That can be "
                "luck, if it flipped near ties. The next step's gain may include winning it back."
            )
        rows.append([_STEPS[step["name"]], f"{step['deferral_rate']:.0%}", result, gain])
    return ["", "Where the gain comes from:", _aligned(rows), *notes] if rows[1:] else []


def _loads(record: Record, measure: Measure) -> list[str]:
    loads: list[Any] = record.get("loads", [])
    if not loads or not record["test"] or not record["test"]["answered_cases"]:
        return []
    titles = {"team": "chosen by the router"}
    if record.get("baselines") and record.get("has_confidence", True):
        titles["threshold"] = "by a confidence threshold"

    def cell(interval: Any) -> str:
        is_known = interval is not None and interval["estimate"] is not None
        return measure.with_span(interval) if is_known else "too few answers"

    rows = [["reviewed", *titles.values()]]
    rows += [[f"{row['load']:.0%}", *(cell(row[side]) for side in titles)] for row in loads]
    own = 1 - record["test"]["coverage"]
    if all(f"{own:.0%}" != row[0] for row in rows):
        cells = [f"{own:.0%} (the router's rate)", cell(measure.team(record)), "see above"]
        rows.insert(1 + sum(row["load"] < own for row in loads), cells[: len(rows[0])])
    is_corrected = any(step["name"] == "correction" for step in record.get("steps", []))
    title = f"The {measure.name} if a set fraction of the cases were reviewed"
    return ["", title + (", with the corrected model:" if is_corrected else ":"), _aligned(rows)]


def _rare_classes(record: Record) -> list[str]:
    lines = []
    for row in rare_classes(record)[:_CLASSES_SHOWN]:
        if (recall := row.get("recall")) is not None:
            caught = f"{recall * row['cases']:,.0f} of {row['cases']:,} caught"
            lines.append(
                f"Rare class {printable(row['label'])!r}: {caught} (recall {recall:.0%}). "
                f"Right when named: {_percent(row.get('precision'))} (precision)."
            )
    if lines and record["config"].get("cost_matrix") is None:
        lines.append("Accuracy hides rare classes. If a miss is costly, say so with cost_matrix=.")
    return lines


def _slices(record: Record, measure: Measure) -> list[str]:
    rows = [["slice", "cases", "reviewed", f"team {measure.name}", "model alone"]]
    for row in record.get("slices", []):
        name = shortened(printable(f"{row['column']}: {row['value']}"), 40)
        metrics = measure.with_span(row["interval"]), measure.text(row["model_alone"])
        rows.append([name, f"{row['cases']:,}", f"{row['deferred_share']:.0%}", *metrics])
    gaps, points = [["gap to the other cases, in points", "reviewed", "errors"]], Measure(False)
    for gap in record.get("slice_gaps", []):
        name = shortened(printable(f"{gap['column']}: {gap['value']}"), 32)
        gaps.append([name, points.change(gap["deferral_rate"]), points.change(gap["error"])])
        if gap["rare_class"] is not None and gap["rare_class_misses"]:
            missed = f"  on the class {shortened(printable(gap['rare_class']), 16)}"
            gaps.append([missed, "", points.change(gap["rare_class_misses"])])
    return [line for table in (rows, gaps) if table[1:] for line in ("", _aligned(table))]


def _percent(fraction: object) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"
