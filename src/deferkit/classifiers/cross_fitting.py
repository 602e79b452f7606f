"""Out-of-fold probabilities: each case is judged by a model that was fitted without it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from deferkit.core.streams import stream
from deferkit.formulas.front import logits_of

_FOLDS, _FOLDS_OF_MANY_CASES = 5, 3
_MANY_CASES = 20_000


def folds_of(
    labels: np.ndarray, groups: np.ndarray | None, seed: int, most: int = _FOLDS
) -> list[np.ndarray]:
    """A mask for each fold. A group stays whole, and each class is dealt out in turn."""
    groups = np.arange(len(labels)) if groups is None else groups
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    count = min(len(first), most if len(labels) < _MANY_CASES else _FOLDS_OF_MANY_CASES)
    order = np.lexsort((stream(seed, "folds").random(len(first)), labels[first]))
    folds = (np.argsort(order) % count)[places]
    return [folds == fold for fold in range(count)]


def held_out_logits(
    fit: Callable[[np.ndarray], Any],
    judge: Callable[[Any, np.ndarray], np.ndarray],
    labels: np.ndarray,
    fold: np.ndarray,
    classes: int,
) -> np.ndarray:
    """`fit` takes rows to a model. `judge` gives its probabilities of the classes that it saw."""
    known, rows = np.flatnonzero(~fold), np.flatnonzero(fold)
    seen = np.unique(labels[known])
    chances = judge(fit(known), rows) if len(seen) > 1 else np.ones((len(rows), 1))
    return logits_of(chances, seen, classes)
