"""A finished run's scores, and the groups of runs that differ only in their seed."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from deferkit.core.measure import Measure
from deferkit.core.verdict import BASELINES, CORRECTED, as_corrected
from deferkit.report.settings import (
    Settings,
    identity,
    ignored_keys,
    is_number,
    sort_key,
    telling_keys,
)
from deferkit.report.summary import Summary, summaries, summarise

# The short names that tables give to columns of a run's row, beside those under `test`.
_SHORT_NAMES = {
    "test_cases": "test.cases",
    "answered_test_cases": "test.answered_cases",
    **{name: f"baselines.{name}.system_accuracy" for name in BASELINES},
    **{f"{name}_cost": f"baselines.{name}.system_cost" for name in BASELINES},
    "threshold_coverage": "baselines.threshold.coverage",
    "answers_used": "expert_answers_used",
    "calibration_error": "calibration.error",
}
# Other methods train the classifier for the cases that it keeps, and may neglect the rest.
_WITH_ORDINARY_CLASSIFIER = ("staged", "two_stage", "label_aware", "selective")


@dataclass(frozen=True)
class Run:
    """A finished run. Its record has every key of the format (see `finding.validated`).

    `name` is the folder's, with as many of its parents as tell it from the others found.
    """

    folder: Path
    name: str
    record: Any
    settings: Settings
    seed: int | None

    @cached_property
    def config(self) -> dict[str, Any]:
        return {
            "run": self.name,
            "folder": str(self.folder),
            **dict(_dotted(self.record["config"])),
        }

    @cached_property
    def row(self) -> dict[str, Any]:
        """Its row of `load_results`. The record's curves and breakdowns have no place in one."""
        results = {
            key: value
            for key, value in _dotted({**self.record, "config": None})
            if (isinstance(value, int | float | str) and value != "")
            or key.startswith("test.")
            or key == "warnings"
        }
        return self.config | {key: results[key] for key in results if key not in self.config}

    def metric(self, name: str) -> float | None:
        value = self.scores.get(name, self.row.get(name))
        return value if is_number(value) else None

    @cached_property
    def scores(self) -> dict[str, Any]:
        """Its test metrics, its baselines' and what it used, by their names in the CSV files."""
        names = {name: f"test.{name}" for name in self.record["test"] if "cases" not in name}
        scores = {name: self.row.get(key) for name, key in (names | _SHORT_NAMES).items()}
        if self.has_model_alone and not self.record["baselines"]:
            scores["model_alone"] = scores["classifier_accuracy"]
        for name, key in (("epochs_trained", "epochs"), ("epochs_planned", "planned_epochs")):
            scores[name] = sum(stage[key] for stage in self.stages) if self.stages else None
        return scores

    @property
    def has_model_alone(self) -> bool:
        is_ordinary = self.settings.get("method") in _WITH_ORDINARY_CLASSIFIER
        return bool(self.record["baselines"]) or (is_ordinary and not self.settings["student"])

    @property
    def stages(self) -> list[dict[str, Any]]:
        return [stage for stage in self.record["stages"] if None not in stage.values()]

    @property
    def stopped_early(self) -> bool:
        return any(stage["epochs"] < stage["planned_epochs"] for stage in self.stages)


@dataclass(frozen=True, eq=False)
class Group:
    settings: Settings
    runs: Sequence[Run]
    most_seeds: int = 1  # of any group in the report

    @cached_property
    def scores(self) -> dict[str, Summary]:
        return summaries([run.scores for run in self.runs], self.runs[0].scores)

    @cached_property
    def ignored(self) -> set[str]:
        return ignored_keys(self.runs[0].record)

    @property
    def measure(self) -> Measure:
        return Measure.of(self.runs[0].record)

    def form_of(self, baseline: str) -> str:
        """The baseline, or its corrected form if the loads, slices and curves show that one."""
        return as_corrected(self.runs[0].record, baseline)

    def better(self, baseline: str) -> str:
        """The baseline's name, or its corrected form's if that is the more accurate."""
        return max(baseline, CORRECTED[baseline], key=lambda name: self.scores[name].mean or 0)

    def minus(self, other: "Group", name: str) -> Summary:
        """The paired differences in a metric, over the seeds that both groups have."""
        theirs = {run.seed: run.scores[name] for run in other.runs}
        pairs = [(run.scores[name], theirs.get(run.seed)) for run in self.runs]
        return summarise(a - b for a, b in pairs if a is not None and b is not None)

    def rows_by(self, section: str, *keys: str) -> dict[Any, list[dict[str, Any]]]:
        """The rows of one of the records' lists, gathered over seeds by their values of `keys`."""
        gathered = defaultdict(list)
        for run in self.runs:
            # A run speaks once for each value, even if two of its rounds ended on the same count.
            for value, row in {itemgetter(*keys)(row): row for row in run.record[section]}.items():
                gathered[value].append(row)
        return gathered


def _dotted(values: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{path}{name}.")
        else:
            yield path + name, value


def group_runs(runs: Sequence[Run]) -> list[Group]:
    members = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed or 0):
        members[identity(run.settings)].append(run)
    most = max(map(len, members.values()), default=1)
    groups = [Group(alike[0].settings, alike, most) for alike in members.values()]
    keys = telling_keys([group.settings for group in groups])
    return sorted(groups, key=lambda group: sort_key(group.settings, keys))
