import itertools

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from deferkit.deferral.assignment import assign


def worth(gain, assigned):
    return sum(gain[case, expert] for case, expert in enumerate(assigned) if expert >= 0)


def allowed(assigned, total, capacities):
    loads = np.bincount([e for e in assigned if e >= 0], minlength=len(capacities))
    return (loads <= capacities).all() and (total is None or loads.sum() <= total)


def test_small_cases_match_brute_force():
    generator = np.random.default_rng(0)
    for _ in range(150):
        cases, experts = generator.integers(1, 6), generator.integers(1, 4)
        gain = generator.normal(0.3, 1, size=(cases, experts)).round(generator.integers(3))
        capacities = generator.integers(0, 3, size=experts)
        total = generator.choice([None, 0, 1, 2, 3])
        assigned = assign(gain, total, capacities)
        every = itertools.product(range(-1, experts), repeat=cases)
        best = max(worth(gain, option) for option in every if allowed(option, total, capacities))
        assert allowed(assigned, total, capacities)
        assert worth(gain, assigned) == pytest.approx(best)
        assert all(gain[case, expert] > 0 for case, expert in enumerate(assigned) if expert >= 0)


@pytest.mark.parametrize("decimals", [1, 8])
def test_larger_cases_match_the_hungarian_method(decimals):
    generator = np.random.default_rng(1)
    for _ in range(6):
        gain = (generator.normal(size=(500, 1)) + generator.normal(size=(500, 4))).round(decimals)
        capacities = generator.integers(0, 160, size=4)
        seats = np.repeat(gain.clip(min=0), capacities, axis=1)
        assigned = assign(gain, None, capacities)
        assert allowed(assigned, None, capacities)
        assert worth(gain, assigned) == pytest.approx(seats[linear_sum_assignment(-seats)].sum())
