"""A run's test figures, with those of the baselines that it is judged against."""

from collections.abc import Sequence
from typing import Any

from deferkit.core.errors import require
from deferkit.report.finding import Run

TEST_SCORES = ("system_accuracy", "classifier_accuracy", "expert_accuracy", "coverage")
# What `--columns` chooses from, and the headings.
COLUMNS = {
    "system_accuracy": "Team",
    "model_alone": "Model alone",
    "threshold": "Threshold",
    "classifier_accuracy": "Own classifier",
    "expert_accuracy": "Expert alone",
    "coverage": "Coverage",
    "kept_accuracy": "On kept",
    "deferred_accuracy": "On deferred",
    "curve_area": "Curve area",
    "oracle_accuracy": "Perfect rejector",
}
SIDE_SCORES = ("kept_accuracy", "deferred_accuracy", "curve_area", "oracle_accuracy")
BASELINE_SCORES = (
    "model_alone",
    "model_alone_cost",
    "threshold",
    "threshold_cost",
    "threshold_coverage",
)
# Other methods train the classifier for the cases that it keeps, and may neglect the rest.
_WITH_ORDINARY_CLASSIFIER = ("staged", "label_aware", "selective")


def score_of(run: Run, name: str) -> float | None:
    """`name` is a key of the record's `test`, or one such as `model_alone` or `threshold_cost`."""
    test: Any = run.record["test"]
    if name in test:
        return test[name]
    if baselines := run.record["baselines"]:
        return {
            "model_alone": baselines["model_alone"]["system_accuracy"],
            "model_alone_cost": baselines["model_alone"]["system_cost"],
            "threshold": baselines["threshold"]["system_accuracy"],
            "threshold_cost": baselines["threshold"]["system_cost"],
            "threshold_coverage": baselines["threshold"]["coverage"],
        }[name]
    return test["classifier_accuracy"] if name == "model_alone" and has_model_alone(run) else None


def has_model_alone(run: Run) -> bool:
    is_ordinary = run.settings.get("method") in _WITH_ORDINARY_CLASSIFIER
    return bool(run.record["baselines"]) or (is_ordinary and not run.settings["student"])


def score_titles(runs: Sequence[Run], columns: Sequence[str] = ()) -> dict[str, str]:
    """The metrics that a table of these runs shows, and their headings."""
    for name in columns:
        require(name in COLUMNS, f"--columns has no {name!r}. Choose from {', '.join(COLUMNS)}.")
    hidden = {name for name in SIDE_SCORES if all(score_of(run, name) is None for run in runs)}
    hidden.add("oracle_accuracy")
    if not any(run.record["baselines"] for run in runs):
        hidden.add("threshold")
    if all(map(has_model_alone, runs)):
        hidden.add("classifier_accuracy")
    return {name: COLUMNS[name] for name in columns or [n for n in COLUMNS if n not in hidden]}
