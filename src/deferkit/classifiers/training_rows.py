"""Whether a fitted estimator holds the rows that it was fitted to, as nearest neighbours do."""

from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

# Where scikit-learn keeps rows, whole or transformed.
_OF_ANY_CLASS = ("_fit_X", "X_fit_", "X_train_", "X_", "support_vectors_")
_OF_ONE_CLASS = {
    "Nystroem": "components_",
    "AffinityPropagation": "cluster_centers_",
    "KernelDensity": "tree_",
}
_LIBRARIES = ("sklearn", "scipy", "numpy", "pandas", "lightgbm", "xgboost")


def holder_of_rows(estimator: Any, cases: int, columns: int, classes: int) -> str:
    """The class of the first part that holds rows, or "". It was fitted to X of this size.

    A class from elsewhere holds rows if it has a table as long as X, or as wide and longer than
    a weight for each class.
    """

    def is_like_x(value: Any) -> bool:
        if isinstance(value, list | tuple | dict):
            return len(value) == cases
        shape: tuple[int, ...] = getattr(value, "shape", ())
        is_wide = len(shape) == 2 and shape[1] == columns and shape[0] > max(classes, columns)
        return is_wide or (shape[:1] == (cases,) and (len(shape) > 1 or value.dtype.kind in "OU"))

    for part in _parts(estimator, set()):
        kind, state = type(part), vars(part)
        known = (*_OF_ANY_CLASS, _OF_ONE_CLASS.get(kind.__name__, ""))
        is_foreign = kind.__module__.partition(".")[0] not in _LIBRARIES
        if state.keys() & known or (is_foreign and any(map(is_like_x, state.values()))):
            return kind.__name__
    return ""


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """Every object with attributes in it, such as a pipeline's steps and an ensemble's members."""
    if id(value) in seen or isinstance(value, str | type | FunctionType | ModuleType):
        return
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        inner = [*value.flat] if value.dtype == object else []
    elif isinstance(value, list | tuple | dict):
        inner = [*(value.values() if isinstance(value, dict) else value)]
    elif inner := [*getattr(value, "__dict__", {}).values()]:
        yield value
    for each in inner:
        yield from _parts(each, seen)
