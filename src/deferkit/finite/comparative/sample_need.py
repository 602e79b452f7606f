"""Measured sample complexity: how many cases a learner needs on given distributions."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from deferkit.core.errors import require
from deferkit.core.streams import stream
from deferkit.finite.comparative.learners import Learner
from deferkit.finite.erm import TOLERANCE
from deferkit.finite.hypotheses import HypothesisClass
from deferkit.finite.population import Labelled
from deferkit.finite.study import require_fraction, require_range

MAX_SAMPLES = 2**50
_CELLS_AT_ONCE = 2**20


class Need(NamedTuple):
    """`low` and `high` are the needs if the target chance moves by two standard errors."""

    samples: int
    low: int
    high: int


def excess_losses(
    learner: Learner,
    benchmark: HypothesisClass,
    truth: Labelled,
    size: int,
    trials: int,
    random: np.random.Generator,
) -> np.ndarray:
    """In each trial, the exact loss after `size` draws, less the benchmark's best."""
    best = (benchmark.mistakes(truth.columns, truth.labels) @ truth.weights).min()
    at_once = max(1, _CELLS_AT_ONCE // max(learner.outputs.table.shape))
    losses = []
    for done in range(0, trials, at_once):
        counts = random.multinomial(size, truth.weights, min(at_once, trials - done))
        predictions = learner.learn(truth, counts.T, random)
        losses.append((predictions[:, truth.columns] != truth.labels) @ truth.weights)
    return np.concatenate(losses) - best


def sample_need(
    learner: Learner,
    benchmark: HypothesisClass,
    distributions: Sequence[Labelled],
    *,
    epsilon: float,
    delta: float,
    trials: int = 1000,
    seed: int = 0,
) -> Need:
    """The least n at which the excess loss is at most ε with chance 1 − δ, on each distribution.

    The search doubles n and then bisects to 1%, so it assumes that more cases do not hurt.
    """
    require_fraction("delta", delta)
    require_range("epsilon", epsilon, 0, 1)
    require_range("trials", trials, 1)
    require(distributions, "A sample need is measured on at least one distribution.")

    @cache
    def failures(size: int) -> float:
        random = stream(seed, "samples", size)
        excesses = (
            excess_losses(learner, benchmark, truth, size, trials, random)
            for truth in distributions
        )
        return max(float(np.mean(excess > epsilon + TOLERANCE)) for excess in excesses)

    margin = 2 * math.sqrt(delta * (1 - delta) / trials)
    allowed = (delta, delta + margin, max(delta - margin, 0))
    return Need(*(_least_size(failures, share) for share in allowed))


def _least_size(failures: Callable[[int], float], allowed: float) -> int:
    too_few, enough = -1, 0
    while failures(enough) > allowed:
        require(
            enough < MAX_SAMPLES,
            f"The learner still fails after {MAX_SAMPLES:.0e} cases. Use a larger epsilon, and "
            "labels that a source hypothesis gives.",
        )
        too_few, enough = enough, max(1, 2 * enough)
    while enough - too_few > max(1, enough // 100):
        middle = (too_few + enough) // 2
        if failures(middle) > allowed:
            too_few = middle
        else:
            enough = middle
    return enough


def fitted_exponent(epsilons: np.ndarray, needs: np.ndarray) -> float | None:
    """The least-squares slope of log n against log 1/ε. A need of 0 has no logarithm."""
    if len(epsilons) < 2 or not needs.all():
        return None
    # Measured from the first need, so that a constant one has a slope of exactly 0.
    return float(np.polyfit(-np.log(epsilons), np.log(needs / needs[0]), 1)[0]) + 0.0
