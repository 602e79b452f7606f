"""Numbers such as -9999, which a program writes where it has no value."""

import re

import numpy as np

# A sentinel is over this many times the size of every real value.
GAP = 5
_USUAL = re.compile(r"-?9{3,}|-99|-10{2,}")


def are_far_out(values: np.ndarray) -> np.ndarray:
    """Those beyond a wide gap in size. Each size counts once, since a sentinel may be common."""
    sizes = np.unique(np.abs(values[~np.isnan(values)]))
    upper = sizes[(len(sizes) - 1) // 2 :].clip(min=1)
    return np.abs(values) >= upper[1:][upper[1:] > GAP * upper[:-1]].min(initial=np.inf)


def usual_sentinels(values: np.ndarray) -> list[float]:
    """In a column of any meaning, a far value may be real unless it is also a usual mark."""
    far = np.unique(values[are_far_out(values)]).tolist()
    return [value for value in far if _USUAL.fullmatch(f"{value:.1f}".removesuffix(".0"))]
