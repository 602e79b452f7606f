"""A run's test figures, with those of the baselines that it is judged against."""

from collections.abc import Sequence
from typing import Any

from deferkit.report.finding import Run

TEST_SCORES = ("system_accuracy", "classifier_accuracy", "expert_accuracy", "coverage")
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


def score_titles(runs: Sequence[Run]) -> dict[str, str]:
    """The figures that a table of these runs shows, and their headings."""
    titles = {"system_accuracy": "Team", "model_alone": "Model alone"}
    if any(run.record["baselines"] for run in runs):
        titles["threshold"] = "Threshold"
    if not all(map(has_model_alone, runs)):
        titles["classifier_accuracy"] = "Own classifier"
    return {**titles, "expert_accuracy": "Expert alone", "coverage": "Coverage"}
