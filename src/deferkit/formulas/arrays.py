"""The few operations that torch and NumPy spell differently."""

import sys
from typing import Any

import numpy as np

Array = Any  # a tensor or a NumPy array
# A bar keeps this far from the values that set it, since NumPy, torch and ONNX round differently.
CLEARANCE = 1e-5


def namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def special(array: Array) -> Any:
    """`softmax`, `ndtr` and their like."""
    if not isinstance(array, np.ndarray):
        return namespace(array).special
    import scipy.special

    return scipy.special


def constant(values: Any, like: Array) -> Array:
    return np.array(values, like.dtype) if isinstance(like, np.ndarray) else like.new_tensor(values)


def picked(rows: Array, places: Array) -> Array:
    """From each row, the entries at that row's `places`."""
    if isinstance(rows, np.ndarray):
        return rows[np.arange(len(rows))[:, None], places]
    return rows.gather(1, places)


def joined(*blocks: Array) -> Array:
    """Side by side."""
    return namespace(blocks[0]).concat(blocks, 1)
