"""Named random streams.

Each purpose (split, expert, weights, shuffling, queries…) draws from its own stream, so two
methods run with one seed see the same data, the same answers and the same starting weights.
"""

import hashlib
import math
from collections.abc import Iterable

import numpy as np


def stream_seed(seed: int, *purpose: str | int) -> int:
    """A 63-bit seed for one purpose."""
    return _hash(":".join(map(str, (seed, *purpose)))) >> 1


def stream(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(stream_seed(seed, *purpose))


def case_keys(ids: Iterable[str]) -> np.ndarray:
    """A 64-bit key for each case id."""
    return np.fromiter(map(_hash, ids), dtype=np.uint64)


def case_uniforms(keys: np.ndarray, seed: int, *purpose: str | int) -> np.ndarray:
    """One draw from [0, 1) for each case, fixed by its key whatever other cases are present."""
    mixed = keys ^ np.uint64(stream_seed(seed, *purpose))
    # The SplitMix64 finaliser.
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return (mixed >> np.uint64(11)) / float(1 << 53)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def row_keys(inputs: np.ndarray) -> np.ndarray:
    """A 64-bit key for each case's inputs."""
    bits = np.ascontiguousarray(inputs, np.float32).view(np.uint32)
    bits = bits.reshape(len(inputs), math.prod(inputs.shape[1:]))
    factors = stream(0, "rows").integers(2**63, size=bits.shape[1], dtype=np.uint64)
    return np.einsum("nd,d->n", bits, factors | np.uint64(1))
