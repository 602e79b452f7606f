"""Differences between runs that share a seed, and every setting but the one compared."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from deferkit.core.errors import UserError, require
from deferkit.report.runs import Group
from deferkit.report.settings import LABEL_KEYS, determines, family, frozen, in_order, sort_key
from deferkit.report.summary import Summary, summarise
from deferkit.report.wording import printable, value_text

# Rows that differ in these were set different problems, so neither leads the other.
_PROBLEM = {
    "data",
    "expert",
    "labels",
    "defer_cost",
    "cost_matrix",
    "max_defer",
    "max_error",
    "capacity",
}


@dataclass(frozen=True)
class Pair:
    """`first` minus `second` in team accuracy. `settings` describes both."""

    settings: dict[str, Any]
    first: Group
    second: Group

    @property
    def difference(self) -> Summary:
        return self.first.minus(self.second, "system_accuracy")

    @property
    def parameters(self) -> Summary:
        return summarise(run.record["parameters"].get("classifier") for run in self.first.runs)


def leaders(groups: Sequence[Group]) -> dict[Group, bool]:
    """The best team on each problem, and whether it is clearly ahead of every other."""
    contests = defaultdict(list)
    for group in groups:
        problem = frozenset(pair for pair in _given(group) if family(pair[0]) in _PROBLEM)
        contests[problem].append(group)
    found = {}
    for rivals in contests.values():
        sign, name = (-1, "system_cost") if rivals[0].measure.is_cost else (1, "system_accuracy")
        scored = [group for group in rivals if group.scores[name].seeds]
        if len(scored) > 1:
            best = max(scored, key=lambda group: sign * (group.scores[name].mean or 0))
            found[best] = all(r is best or best.minus(r, name).lead == sign for r in rivals)
    return found


def pair_joint_with_staged(groups: Sequence[Group]) -> list[Pair]:
    joint, staged = (
        [g for g in groups if g.settings.get("method") == method and not g.settings["student"]]
        for method in ("joint", "staged")
    )
    pairs = list(_pairs(joint, staged, changing_with("method", groups), "staged"))
    for pair in pairs:
        del pair.settings["method"]  # a difference is of neither method
    return pairs


def pair_with_baseline(groups: Sequence[Group], baseline: str) -> list[Pair]:
    """Each setting against those that have `baseline`, which is KEY=VALUE."""
    key, equals, text = baseline.partition("=")
    require(equals, "Give --baseline as KEY=VALUE, such as method=staged.")
    values = varied_values(groups, key, "--baseline")
    chosen = [value for value in values if _is_spelt(key, value, text)]
    listed = ", ".join("null" if value is None else value_text(key, value) for value in values)
    require(chosen, f"--baseline: no run has {printable(baseline)}. Its values: {listed}.")
    references = [group for group in _using(groups, key) if group.settings.get(key) in chosen]
    others = [group for group in _using(groups, key) if group not in references]
    pairs = list(_pairs(others, references, changing_with(key, groups), "baseline"))
    for pair in pairs:
        pair.settings.setdefault(key, None)
    require(
        any(pair.difference.seeds for pair in pairs),
        f"No run has the seed and the other settings of one with {printable(baseline)}. "
        f"Train runs that differ only in {printable(key)}.",
    )
    return pairs


def varied_values(groups: Sequence[Group], key: str, flag: str) -> list[Any]:
    values = _values(groups, key)
    if len(values) < 2:
        varying = ", ".join(name for name in _keys(groups) if len(_values(groups, name)) > 1)
        hint = f"Those that vary: {printable(varying)}." if varying else "None varies."
        raise UserError(f"{flag}: '{printable(key)}' is no setting that these runs vary. {hint}")
    return values


def _keys(groups: Sequence[Group]) -> list[str]:
    return in_order({key for group in groups for key in group.settings})


def _using(groups: Sequence[Group], key: str) -> list[Group]:
    return [group for group in groups if key.partition(".")[0] not in group.ignored]


def _values(groups: Sequence[Group], key: str) -> list[Any]:
    values = {group.settings.get(key) for group in _using(groups, key)}
    return sorted(values, key=lambda value: sort_key({key: value}, [key]))


def _is_spelt(key: str, value: Any, text: str) -> bool:
    """Whether the text is the value as an override gives it, or as the report shows it."""
    with suppress(ValueError):
        if frozen(json.loads(text)) == value:
            return True
    return text in (value, value_text(key, value))


def changing_with(key: str, groups: Sequence[Group]) -> set[str]:
    """The key, and those that cannot stay equal while it changes."""
    own = {key, *(name for name in _keys(groups) if name.startswith(f"{key}."))}
    if key in LABEL_KEYS:
        own.update(LABEL_KEYS)
    if family(key) in ("data", "expert"):
        own.add("data_fingerprint")
    if key == "version":
        own.add("code")
    # A name such as cnn-4 spells out model.channels.
    name = key.partition(".")[0]
    named = [group.settings for group in groups if key in group.settings]
    if determines([key], name, named) and determines([name], key, named):
        own.add(name)
    return own


def _pairs(firsts: list[Group], seconds: list[Group], own: set[str], name: str) -> Iterator[Pair]:
    """Those that differ only in `own` keys, and in keys that one of the two ignores.

    A pair has the first's settings, and under `name` what the second has of its own.
    """
    candidates = [(second, _given(second)) for second in seconds]
    for first in firsts:
        mine = _given(first)
        for second, theirs in candidates:
            ignored = first.ignored | second.ignored
            if all(key in own or key.partition(".")[0] in ignored for key, _ in mine ^ theirs):
                others = {
                    f"{name}.{key}": value
                    for key, value in second.settings.items()
                    if key in own or key not in first.settings
                }
                yield Pair({**first.settings, **others}, first, second)


def _given(group: Group) -> set[tuple[str, Any]]:
    """A key that was never given, such as a Trainer flag, is the same as a null one."""
    return {(key, value) for key, value in group.settings.items() if value is not None}
