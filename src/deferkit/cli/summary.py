"""What `deferkit train` prints when it ends."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from deferkit.core.records import Interval, Record
from deferkit.report.summary import summarise
from deferkit.report.wording import count_text, percent_text

_COLUMNS = ("team", "model alone", "threshold", "expert alone", "coverage", "answers")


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
    test, baselines = record["test"], record.get("baselines")
    assert test is not None
    alternatives = (baselines["model_alone"], baselines["threshold"]) if baselines else (None, None)
    alone, threshold = (scores and scores["system_accuracy"] for scores in alternatives)
    return [test["system_accuracy"], alone, threshold, test["expert_accuracy"], test["coverage"]]


def table(outcomes: Sequence[Outcome]) -> str:
    """A row of test figures for each run."""
    rows = [["run", *_COLUMNS]]
    for outcome in outcomes:
        record = outcome.record
        if record is None or record["test"] is None:
            rows.append([outcome.label, outcome.status, *[""] * (len(_COLUMNS) - 1)])
        else:
            figures = map(_percent, figures_of(record))
            rows.append([outcome.label, *figures, f"{record['expert_answers_used']:,}"])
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
        figures = [percent_text(summarise(column)) for column in columns]
        rows.append([label, *figures, count_text(answers), str(len(records))])
    return _aligned(rows)


def _aligned(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)
    return "\n".join(line.rstrip() for line in lines)


def verdict(record: Record) -> str:
    """Whether the team is really better, in words."""
    test, intervals = record["test"], record.get("intervals")
    if test is None or intervals is None:
        return ""
    team = intervals["system_accuracy"]
    span = f"{team['low']:.1%} to {team['high']:.1%}" if team else "not enough answers to tell"
    lines = [
        f"{intervals['level']:.0%} intervals, from {test['cases']:,} test cases "
        f"({test['answered_cases']:,} with an expert's answer):",
        f"  team accuracy: {span}",
    ]
    gains = {"its own classifier (no baseline was trained)": intervals["gain_over_classifier"]}
    if record.get("baselines"):
        gains = {
            "the model alone": intervals["gain_over_classifier"],
            "a confidence threshold": intervals.get("gain_over_threshold"),
        }
    gains["the expert alone"] = intervals["gain_over_expert"]
    lines += [f"  against {name}: {_comparison(gain)}" for name, gain in gains.items()]
    if combining := record.get("combining"):
        load = 1 - combining["coverage"]
        lines.append(f"With combine=true, deferring {load:.0%}: {_comparison(combining['gain'])}")
    return "\n".join(lines + [f"warning: {text}" for text in record.get("warnings", [])])


def _comparison(gain: Interval | None) -> str:
    if gain is None:
        return "not enough answers to tell"
    word = "better" if gain["low"] > 0 else "worse" if gain["high"] < 0 else "too close to tell"
    estimate, low, high = (100 * gain["estimate"], 100 * gain["low"], 100 * gain["high"])
    return f"{estimate:+.1f} points ({low:+.1f} to {high:+.1f}), {word}"


def _percent(share: object) -> str:
    return "-" if share is None else f"{share:.1%}"
