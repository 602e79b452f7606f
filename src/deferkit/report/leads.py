"""Which leads are too large for the spread over seeds to explain."""

import math
from collections import defaultdict
from collections.abc import Sequence

from scipy.special import stdtr

from deferkit.report.grouping import Group
from deferkit.report.settings import family, identity
from deferkit.report.summary import Summary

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
_SIGNIFICANCE = 0.05
_ROUNDING = 1e-12


def leaders(groups: Sequence[Group]) -> list[bool]:
    """For each group, whether its team is clearly ahead of every other on the same problem."""
    teams = [*map(_merit, groups)]
    contests = defaultdict(list)
    for position, group in enumerate(groups):
        problem = {
            k: v for k, v in group.settings.items() if family(k) in _PROBLEM and v is not None
        }
        contests[identity(problem)].append(position)
    ahead = set()
    for positions in contests.values():
        best, *rivals = sorted(positions, key=lambda position: -(teams[position].mean or 0))
        if rivals and all(is_ahead(teams[best], teams[rival]) for rival in rivals):
            ahead.add(best)
    return [position in ahead for position in range(len(groups))]


def _merit(group: Group) -> Summary:
    if not group.measure.is_cost:
        return group.score("system_accuracy")
    cost = group.score("system_cost")
    return Summary(None if cost.mean is None else -cost.mean, cost.spread, cost.seeds)


def is_ahead(first: Summary, second: Summary) -> bool:
    """Welch's t-test, two-sided. A single seed has no spread, and so supports nothing."""
    if first.mean is None or second.mean is None or first.spread is None or second.spread is None:
        return False
    if first.mean <= second.mean or max(first.spread, second.spread) < _ROUNDING:
        return first.mean > second.mean + _ROUNDING
    # By the formula, because importing scipy.stats would add a second to every report.
    one, other = first.spread**2 / first.seeds, second.spread**2 / second.seeds
    weight = one / (one + other)
    freedom = 1 / (weight**2 / (first.seeds - 1) + (1 - weight) ** 2 / (second.seeds - 1))
    t = (first.mean - second.mean) / math.sqrt(one + other)
    return bool(2 * stdtr(freedom, -t) < _SIGNIFICANCE)


def differs_from_zero(difference: Summary) -> bool:
    """The paired t-test, which is Welch's against a figure that has no spread."""
    zero = Summary(0.0, 0.0, difference.seeds)
    return is_ahead(difference, zero) or is_ahead(zero, difference)
