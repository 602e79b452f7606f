"""Stable digests of values, arrays and files."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from deferkit.core.files import plain

_BLOCK_ROWS = 4096


def digest(value: Any) -> str:
    """A digest of plain values that ignores the order of keys."""
    return hashlib.sha256(
        json.dumps(plain(value), sort_keys=True, default=repr).encode()
    ).hexdigest()


def array_digest(*arrays: np.ndarray) -> str:
    """A digest of numeric arrays, read in blocks so that a memory map is never loaded whole."""
    hasher = hashlib.sha256()
    for array in map(np.atleast_1d, arrays):
        hasher.update(f"{array.dtype}{array.shape}".encode())
        for start in range(0, len(array), _BLOCK_ROWS):
            hasher.update(array[start : start + _BLOCK_ROWS].tobytes())
    return hasher.hexdigest()


def file_digest(*paths: Path) -> str:
    """A digest of the files' contents, whatever their names."""
    parts = []
    for path in paths:
        with path.open("rb") as file:
            parts.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(parts)
