"""Timing two pieces of work on a machine whose speed drifts, by having them take short turns."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

# The work goes on until the range of its ratios is this share of their median, or time is up.
STEADY, PATIENCE_SECONDS = 0.05, 90
TURN_SECONDS = 0.2


def steady(pair: Callable[[], tuple[float, float]], repeats: int) -> np.ndarray:
    """(repeats, 2) seconds. A row is the mean of every `repeats`-th pair: none is left out."""
    pairs, deadline = [], time.monotonic() + PATIENCE_SECONDS
    while True:
        pairs.append([pair() for _ in range(repeats)])
        seconds = np.mean(pairs, axis=0)
        ratios = seconds[:, 0] / seconds[:, 1]
        if np.ptp(ratios) <= STEADY * np.median(ratios) or time.monotonic() > deadline:
            return seconds


def side_by_side(fit: Callable[[], object], rival: Iterator[None]) -> tuple[float, float]:
    """The seconds of a fit, and of a loop that yields after each step of its optimizer.

    Several times a second the fit pauses, and the loop takes as many steps as the fit has taken.
    """
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def now() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    def hand_over(steps: int | None) -> None:
        nonlocal owed, rivals_seconds, resumed, is_rivals_turn
        paused, is_rivals_turn = now(), True
        deque(islice(rival, steps), maxlen=0)
        owed, resumed, is_rivals_turn = 0, now(), False
        rivals_seconds += resumed - paused

    def after_step(*_: object) -> None:
        nonlocal owed
        if not is_rivals_turn:
            owed += 1
            if time.perf_counter() - resumed > TURN_SECONDS:
                hand_over(owed)

    owed, rivals_seconds, is_rivals_turn = 0, 0.0, False
    started = resumed = now()
    with register_optimizer_step_post_hook(after_step):
        fit()
        hand_over(None)
    return resumed - started - rivals_seconds, rivals_seconds
