"""Which leads are too large for the spread over seeds to explain."""

import math
from collections import defaultdict
from collections.abc import Sequence

from scipy.special import stdtrit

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
    contests = defaultdict(list)
    for group in groups:
        problem = {
            k: v for k, v in group.settings.items() if family(k) in _PROBLEM and v is not None
        }
        contests[identity(problem)].append(group)
    ahead = {
        id(group)
        for rivals in contests.values()
        for group in rivals
        if len(rivals) > 1 and all(rival is group or _is_ahead(group, rival) for rival in rivals)
    }
    return [id(group) in ahead for group in groups]


def _is_ahead(first: Group, second: Group) -> bool:
    if first.measure.is_cost:
        lead = second.minus(first, "system_cost")
    else:
        lead = first.minus(second, "system_accuracy")
    return (lead.mean or 0) > 0 and differs_from_zero(lead)


def differs_from_zero(difference: Summary) -> bool:
    """The paired t-test, two-sided. A single seed has no spread, and so supports nothing."""
    if difference.mean is None or difference.spread is None:
        return False
    # By the formula, because importing scipy.stats would add a second to every report.
    critical = stdtrit(difference.seeds - 1, 1 - _SIGNIFICANCE / 2)
    margin = critical * difference.spread / math.sqrt(difference.seeds)
    return bool(abs(difference.mean) > max(margin, _ROUNDING))
