"""Arrays that are slow to make, made once and then memory-mapped."""

from collections.abc import Callable

import numpy as np
from filelock import FileLock

from deferkit.core.files import atomic_path, data_cache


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
