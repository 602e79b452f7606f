"""A run's test metrics, with those of the baselines that it is judged against."""

from collections.abc import Sequence
from typing import Any, cast

from deferkit.core.errors import require
from deferkit.report.finding import Run

TEST_SCORES = ("system_accuracy", "classifier_accuracy", "expert_accuracy", "coverage")
# What `--columns` chooses from, and the headings.
COLUMNS = {
    "system_accuracy": "Team",
    "model_alone": "Model alone",
    "threshold": "Threshold",
    "corrected_model": "Corrected model",
    "corrected_threshold": "Corrected threshold",
    "classifier_accuracy": "Own classifier",
    "expert_accuracy": "Expert alone",
    "coverage": "Coverage",
    "kept_accuracy": "On kept",
    "deferred_accuracy": "On deferred",
    "curve_area": "Curve area",
    "oracle_accuracy": "Perfect rejector",
}
SIDE_SCORES = ("kept_accuracy", "deferred_accuracy", "curve_area", "oracle_accuracy")
# Each is a baseline of the record, and one of its metrics.
BASELINE_SCORES = {
    "model_alone": ("model_alone", "system_accuracy"),
    "model_alone_cost": ("model_alone", "system_cost"),
    "threshold": ("threshold", "system_accuracy"),
    "threshold_cost": ("threshold", "system_cost"),
    "threshold_coverage": ("threshold", "coverage"),
    "corrected_model": ("corrected_model", "system_accuracy"),
    "corrected_threshold": ("corrected_threshold", "system_accuracy"),
}
# Other methods train the classifier for the cases that it keeps, and may neglect the rest.
_WITH_ORDINARY_CLASSIFIER = ("staged", "label_aware", "selective")


def score_of(run: Run, name: str) -> float | None:
    """`name` is a key of the record's `test`, or one such as `model_alone` or `threshold_cost`."""
    test: Any = run.record["test"]
    if name in test:
        return test[name]
    if baselines := run.record["baselines"]:
        baseline, metric = BASELINE_SCORES[name]
        return cast(Any, baselines)[baseline][metric]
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
    for name, plain in (("corrected_model", "model_alone"), ("corrected_threshold", "threshold")):
        if all(score_of(run, name) in (None, score_of(run, plain)) for run in runs):
            hidden.add(name)
    if all(map(has_model_alone, runs)):
        hidden.add("classifier_accuracy")
    return {name: COLUMNS[name] for name in columns or [n for n in COLUMNS if n not in hidden]}
