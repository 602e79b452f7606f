"""Is the team really better? Confidence intervals from held-out cases."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from deferkit.core.cases import KEPT
from deferkit.core.measure import Interval
from deferkit.core.records import Intervals, LoadRow
from deferkit.core.task import Costs
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.estimates import LEVEL, Estimate, Selection

LOADS = (0.0, 0.05, 0.1, 0.2, 0.5, 1.0)

Metric = Callable[[Decisions], Estimate | None]


def intervals(
    decisions: Decisions,
    baseline: Decisions | None = None,
    costs: Costs | None = None,
    classes: int = 0,
    corrected: Decisions | None = None,
) -> Intervals:
    """The team's result, and its differences from those of the alternatives on the same cases.

    `baseline` is an ordinary classifier with a threshold, and `corrected` the same after the
    policy's correction. Without them, the model alone is the team's own classifier. Savings are
    added if the decisions go by `costs`.
    """
    rivals = {
        "classifier": (baseline or decisions).model_alone(),
        "expert": decisions.expert_alone(),
    }
    if baseline is not None:
        corrected = corrected or baseline
        rivals |= {"threshold": baseline, "corrected_threshold": corrected}
        rivals["corrected_model"] = corrected.model_alone()
    found: Any = {"level": LEVEL, "system_accuracy": interval_of(decisions)}
    found |= {f"gain_over_{name}": gain_over(decisions, other) for name, other in rivals.items()}
    if costs is not None and decisions.goes_by_cost(costs):
        cost = measure_for(decisions, costs, classes)
        found["system_cost"] = interval_of(decisions, cost)
        found["expert_cost"] = interval_of(rivals["expert"], cost)
        found |= {
            f"saving_over_{n}": gain_over(other, decisions, cost) for n, other in rivals.items()
        }
    return found


def measure_for(decisions: Decisions, costs: Costs, classes: int) -> Metric:
    """Cost if the user set any, or else accuracy."""
    if decisions.goes_by_cost(costs):
        return lambda each: each.cost(costs, classes)
    return Decisions.accuracy


def interval_of(decisions: Decisions, measure: Metric = Decisions.accuracy) -> Interval | None:
    found = measure(decisions)
    return found.interval(decisions.groups) if found else None


def interval_or_bounds(decisions: Decisions, measure: Metric) -> Interval | None:
    """For a part of the cases, which may hold too few answers for an estimate."""
    random = Selection(np.zeros((len(decisions.labels), 1), dtype=int))
    return interval_of(replace(decisions, selection=decisions.selection or random), measure)


def gain_over(
    first: Decisions, second: Decisions, measure: Metric = Decisions.accuracy
) -> Interval | None:
    """The first's result less the second's."""
    mine, theirs = measure(first), measure(second)
    return (mine - theirs).interval(first.groups) if mine and theirs else None


def difference(first: Interval | None, second: Interval | None) -> Interval | None:
    """Between results on different cases, by Newcombe's method."""
    if not (first and second):
        return None
    one, other = first["estimate"], second["estimate"]
    if one is None or other is None:
        return Interval(
            estimate=None, low=first["low"] - second["high"], high=first["high"] - second["low"]
        )
    below, above = np.hypot(
        [one - first["low"], first["high"] - one], [second["high"] - other, other - second["low"]]
    )
    return Interval(
        estimate=one - other, low=float(one - other - below), high=float(one - other + above)
    )


def load_table(
    team: tuple[Decisions, np.ndarray],
    threshold: tuple[Decisions, np.ndarray] | None,
    measure: Metric = Decisions.accuracy,
) -> list[LoadRow]:
    """Each policy, given with its gains, as it would do at each set deferral rate."""

    def by_load(decisions: Decisions, gain: np.ndarray) -> list[Interval | None]:
        routes = largest_first(gain, [int(load * len(gain) + 1e-9) for load in LOADS])
        return [interval_or_bounds(decisions.routed(each), measure) for each in routes]

    others = by_load(*threshold) if threshold else [None] * len(LOADS)
    return [
        LoadRow(load=load, team=own, threshold=other)
        for load, own, other in zip(LOADS, by_load(*team), others, strict=True)
    ]


def largest_first(gain: np.ndarray, counts: Iterable[int]) -> Iterator[np.ndarray]:
    """For each count, the routes if just so many cases are deferred, whatever their gain's sign."""
    place, expert = np.argsort(np.argsort(-gain.max(axis=1), kind="stable")), gain.argmax(axis=1)
    return (np.where(place < count, expert, KEPT) for count in counts)


def lead_over_random(decisions: Decisions, gain: np.ndarray) -> Interval | None:
    """How much better than random deferrals a router's order is, averaged over all rates."""
    from scipy.stats import rankdata

    alone = decisions.model_alone().accuracy()
    asked = replace(decisions, assigned=np.zeros(len(gain), int)).accuracy()
    if not (isinstance(alone, Estimate) and isinstance(asked, Estimate)):
        return None
    # A case is deferred at this fraction of all rates, and by random routing at half of them.
    lift, added = (rankdata(gain[:, 0]) - 0.5) / len(gain) - 0.5, asked - alone
    values, reach = lift * (added.influence - added.mean), np.abs(lift)
    lead = replace(added, mean=float(values.mean()), influence=values, lowest=-reach, highest=reach)
    return lead.interval(decisions.groups)
