"""Differences between runs that share a seed, and every setting but the one compared."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from deferkit.core.errors import require
from deferkit.report.grouping import Group
from deferkit.report.settings import (
    LABEL_KEYS,
    Settings,
    determines,
    family,
    frozen,
    identity,
    in_order,
    sort_key,
    without,
)
from deferkit.report.summary import Summary, summarise
from deferkit.report.wording import printable, value_text


@dataclass(frozen=True)
class Pair:
    """`first` minus `second` in team accuracy. `settings` describes both."""

    settings: Settings
    first: Group
    second: Group

    @property
    def difference(self) -> Summary:
        return self.first.minus(self.second, "system_accuracy")

    @property
    def parameters(self) -> float | None:
        return summarise(run.record["parameters"].get("classifier") for run in self.first.runs).mean


def pair_joint_with_staged(groups: Sequence[Group]) -> list[Pair]:
    joint, staged = (
        [g for g in groups if g.settings.get("method") == method and not g.settings["student"]]
        for method in ("joint", "staged")
    )
    return [
        Pair({**_under_method(second.settings), **_under_method(first.settings)}, first, second)
        for first, second in _matches(joint, staged, _changing_with("method", groups))
    ]


def pair_with_baseline(groups: Sequence[Group], baseline: str) -> list[Pair]:
    """Each setting against those that have `baseline`, which is KEY=VALUE."""
    key, equals, text = baseline.partition("=")
    require(equals, "Give --baseline as KEY=VALUE, such as method=staged.")
    references, others = _divided(groups, key, text)
    own = _changing_with(key, groups)
    pairs = []
    for first, second in _matches(others, references, own):
        theirs = {
            f"baseline.{name}": value
            for name, value in second.settings.items()
            if name in own or name not in first.settings
        }
        pairs.append(Pair({key: None, **first.settings, **theirs}, first, second))
    require(
        any(pair.difference.seeds for pair in pairs),
        f"No run has the seed and the other settings of one with {printable(baseline)}. "
        f"Train runs that differ only in {printable(key)}.",
    )
    return pairs


def _divided(groups: Sequence[Group], key: str, text: str) -> tuple[list[Group], list[Group]]:
    """The groups whose `key` is `text`, and those that have another value."""
    values = _values(groups, key)
    if len(values) < 2:
        varying = ", ".join(name for name in _keys(groups) if len(_values(groups, name)) > 1)
        hint = f"Those that vary: {printable(varying)}." if varying else "None varies."
        require(False, f"--baseline: '{printable(key)}' is no setting that these runs vary. {hint}")
    chosen = [value for value in values if _is_spelt(key, value, text)]
    listed = ", ".join("null" if value is None else value_text(key, value) for value in values)
    require(chosen, f"--baseline: no run has {printable(f'{key}={text}')}. Its values: {listed}.")
    users = _using(groups, key)
    return (
        [group for group in users if group.settings.get(key) in chosen],
        [group for group in users if group.settings.get(key) not in chosen],
    )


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


def _changing_with(key: str, groups: Sequence[Group]) -> set[str]:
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


def _matches(
    firsts: Sequence[Group], seconds: Sequence[Group], own: Collection[str]
) -> Iterator[tuple[Group, Group]]:
    """Those that differ only in `own` keys, and in keys that one of the two ignores."""

    def conditions(group: Group) -> frozenset[tuple[str, Any]]:
        # A key that was never given, such as a Trainer flag, is the same as a null one.
        return identity({k: v for k, v in group.settings.items() if k not in own and v is not None})

    candidates = [(second, conditions(second)) for second in seconds]
    for first in firsts:
        mine = conditions(first)
        for second, theirs in candidates:
            ignored = first.ignored | second.ignored
            if all(key.partition(".")[0] in ignored for key, _ in mine ^ theirs):
                yield first, second


def _under_method(settings: Settings) -> Settings:
    """With `method.x` as `joint.x`, so that the options of two methods can share a row."""
    options = {
        key.replace("method", settings["method"], 1): value
        for key, value in settings.items()
        if key.startswith("method.")
    }
    return {**without(settings, "method"), **options}
