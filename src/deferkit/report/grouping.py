"""Runs that differ only in their seed, and joint runs paired with staged ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from deferkit.report.finding import Run
from deferkit.report.scores import score_of
from deferkit.report.settings import (
    Settings,
    agree,
    family,
    identity,
    sort_key,
    telling_keys,
    without,
)
from deferkit.report.summary import Summary, summarise


@dataclass(frozen=True)
class Group:
    settings: Settings
    runs: Sequence[Run]

    def score(self, name: str) -> Summary:
        return summarise(score_of(run, name) for run in self.runs)

    def answers_used(self) -> Summary:
        return summarise(run.record["expert_answers_used"] for run in self.runs)

    def rows_by(self, section: str, key: str) -> dict[Any, list[dict[str, Any]]]:
        """The rows of one of the records' lists, gathered over seeds by their value of `key`."""
        gathered = defaultdict(list)
        for run in self.runs:
            rows = cast(list[dict[str, Any]], run.record.get(section))
            # A run speaks once for each value, even if two of its rounds ended on the same count.
            for value, row in {row[key]: row for row in rows}.items():
                gathered[value].append(row)
        return gathered


@dataclass(frozen=True)
class Pair:
    """Joint minus staged team accuracy, over the seeds that both have."""

    settings: Settings
    parameters: float | None
    difference: Summary


def group_runs(runs: Sequence[Run]) -> list[Group]:
    members = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed or 0):
        members[identity(run.settings)].append(run)
    groups = [Group(alike[0].settings, alike) for alike in members.values()]
    keys = telling_keys([group.settings for group in groups])
    return sorted(groups, key=lambda group: sort_key(group.settings, keys))


def pair_joint_with_staged(groups: Sequence[Group]) -> list[Pair]:
    joint_groups, staged_groups = _of_method(groups, "joint"), _of_method(groups, "staged")
    return [
        Pair(
            {**staged.settings, **joint.settings},
            summarise(run.record["parameters"].get("classifier") for run in joint.runs).mean,
            _paired_difference(joint, staged),
        )
        for joint in joint_groups
        for staged in staged_groups
        if agree(joint.settings, staged.settings)
    ]


def _of_method(groups: Sequence[Group], method: str) -> list[Group]:
    """The method's groups, with its own options renamed so that they don't bar a pairing."""
    chosen = []
    for group in groups:
        if group.settings.get("method") == method and not group.settings["student"]:
            options = {
                key.replace("method", method, 1): value
                for key, value in group.settings.items()
                if family(key) == "method" and key != "method"
            }
            chosen.append(Group({**without(group.settings, "method"), **options}, group.runs))
    return chosen


def _paired_difference(first: Group, second: Group) -> Summary:
    others = {run.seed: score_of(run, "system_accuracy") for run in second.runs}
    pairs = [(score_of(run, "system_accuracy"), others.get(run.seed)) for run in first.runs]
    return summarise(one - other for one, other in pairs if one is not None and other is not None)
