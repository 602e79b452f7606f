"""Applying a function to many cases in bounded memory."""

import math
from collections.abc import Callable, Sequence

import numpy as np

_VALUES_IN_A_CHUNK = 1 << 20
_MOST_CASES_IN_A_CHUNK = 2048

OnArrays = Callable[[np.ndarray], Sequence[np.ndarray]]


def chunk_by_chunk(function: OnArrays, inputs: np.ndarray) -> list[np.ndarray]:
    """Each of the function's outputs for all inputs."""
    size = min(_MOST_CASES_IN_A_CHUNK, max(1, _VALUES_IN_A_CHUNK // math.prod(inputs.shape[1:])))
    starts = range(0, max(1, len(inputs)), size)
    if hasattr(inputs, "batches") and len(inputs):
        # A lazy Dataset's workers read ahead.
        rows = np.split(np.arange(len(inputs)), starts[1:])
        parts = (function(batch.numpy()) for batch in inputs.batches(rows))
    else:
        parts = (function(np.array(inputs[start : start + size])) for start in starts)
    # Filled in place: holding the chunks too would double the memory.
    whole: list[np.ndarray] = []
    for start, part in zip(starts, parts, strict=True):
        whole = whole or [np.empty((len(inputs), *a.shape[1:]), a.dtype) for a in part]
        for array, piece in zip(whole, part, strict=True):
            array[start : start + size] = piece
    return whole
