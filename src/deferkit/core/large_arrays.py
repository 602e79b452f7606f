"""Arrays too large to handle at once: applied in chunks, and cached on disk."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from filelock import FileLock

from deferkit.core.files import atomic_path, data_cache

_VALUES_IN_A_CHUNK = 1 << 20
_MOST_CASES_IN_A_CHUNK = 2048

OnArrays = Callable[..., Sequence[np.ndarray]]


def chunk_by_chunk(
    function: OnArrays, inputs: np.ndarray, *aligned: np.ndarray | None
) -> list[np.ndarray]:
    """Each of the function's outputs for all inputs. It also gets the same rows of `aligned`."""
    values = max(1, math.prod(inputs.shape[1:]))
    size = min(_MOST_CASES_IN_A_CHUNK, max(1, _VALUES_IN_A_CHUNK // values))
    starts = range(0, max(1, len(inputs)), size)
    if hasattr(inputs, "batches") and len(inputs):
        # A lazy Dataset's workers read ahead.
        rows = np.split(np.arange(len(inputs)), starts[1:])
        chunks = (batch.numpy() for batch in inputs.batches(rows))
    else:
        chunks = (np.array(inputs[start : start + size]) for start in starts)
    # Filled in place: holding the chunks too would double the memory.
    whole: list[np.ndarray] = []
    for start, chunk in zip(starts, chunks, strict=True):
        span = slice(start, start + size)
        part = function(chunk, *(None if array is None else array[span] for array in aligned))
        whole = whole or [np.empty((len(inputs), *a.shape[1:]), a.dtype) for a in part]
        for array, piece in zip(whole, part, strict=True):
            array[span] = piece
    return whole


def cached_array(name: str, make: Callable[[], np.ndarray]) -> np.ndarray:
    """`name` must change whenever the content would. Jobs that start together take turns."""
    path = data_cache() / f"{name}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            # Copy-on-write, because torch refuses to wrap a read-only array without a warning.
            return np.load(path, mmap_mode="c", allow_pickle=False)
        except (FileNotFoundError, ValueError, EOFError):
            array = make()
        with atomic_path(path) as scratch:
            np.save(scratch, array, allow_pickle=False)
    return np.load(path, mmap_mode="c", allow_pickle=False)
