"""A torch Dataset's inputs, standing in for an array without being held in memory."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from deferkit.core.allocator import return_freed_memory
from deferkit.core.errors import require
from deferkit.core.streams import stream_seed
from deferkit.data.seeding import own_random_state, seed_globals

_BYTES_BETWEEN_RETURNS = 1 << 27


@dataclass(frozen=True, eq=False)
class LazyInputs:
    """Slicing it reads nothing. `np.array` reads the cases that it covers.

    A random transform draws from the seed and the case alone, so what a case looks like depends on
    neither the workers nor the ranks, and is the same after a restart.
    """

    dataset: Any
    items: np.ndarray  # positions in the Dataset
    item_shape: tuple[int, ...]
    content: str  # a digest of the whole Dataset
    workers: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.items), *self.item_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return np.array(self[[rows]])[0]
        return replace(self, items=self.items[rows])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if not len(self):
            return np.array(replace(self, items=np.zeros(1, dtype=int)), dtype)[:0]
        return np.asarray(_Reader(self.dataset, [self.items], 0)[0][0].numpy(), dtype)

    def digest(self) -> str:
        return hashlib.sha256(self.content.encode() + self.items.tobytes()).hexdigest()

    def batches(self, rows: Sequence[np.ndarray], seed: int = 0) -> Iterator[Tensor]:
        """The inputs at each set of rows, read ahead by the workers."""
        reader = _Reader(self.dataset, [self.items[part] for part in rows], seed)
        return (inputs for inputs, _ in _loaded(reader, self.workers))


def read_through(dataset: Any, size: int, workers: int) -> Iterable[tuple[Tensor, list[Any]]]:
    """Every item once, `size` at a time: the stacked inputs, and the rest of each item."""
    starts = range(0, len(dataset), size)
    parts = [np.arange(start, min(start + size, len(dataset))) for start in starts]
    return _loaded(_Reader(dataset, parts, 0), workers)


class _Reader(torch.utils.data.Dataset):
    """Each of its items is a whole batch."""

    def __init__(self, dataset: Any, batches: Sequence[np.ndarray], seed: int) -> None:
        self._dataset, self._batches, self._seed = dataset, batches, seed

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, number: int) -> tuple[Tensor, list[Any]]:
        inputs, rest = [], []
        with own_random_state():
            for position in self._batches[number].tolist():
                seed_globals(stream_seed(self._seed, "item", position))
                first, others = _parts(self._dataset[position], position)
                inputs.append(first)
                rest.append([np.asarray(value).tolist() for value in others])
        require_one_shape({tuple(each.shape) for each in inputs})
        stacked = torch.stack(inputs)
        return stacked.float() if stacked.is_floating_point() else stacked, rest


def require_one_shape(shapes: set[tuple[int, ...]]) -> None:
    require(
        len(shapes) == 1,
        f"The Datasets' inputs differ in shape: {' and '.join(map(str, sorted(shapes)[:2]))}. Add "
        "a transform that resizes or pads them.",
    )


def _parts(item: Any, position: int) -> tuple[Tensor, Sequence[Any]]:
    require(
        isinstance(item, tuple | list) and len(item) in (2, 3),
        f"Item {position} of a Dataset is a {type(item).__name__}. Return (input, label), or "
        "(input, label, the expert's answer).",
    )
    require(
        isinstance(item[0], Tensor | np.ndarray) and item[0].ndim > 0,
        f"The input of item {position} of a Dataset is a {type(item[0]).__name__}. Return a tensor "
        "with one dimension or more; for an image, add the transform ToTensor().",
    )
    return torch.as_tensor(item[0]), item[1:]


def _loaded(reader: _Reader, workers: int) -> Iterator[tuple[Tensor, list[Any]]]:
    # With a generator of its own, the loader leaves the global one, and so dropout, alone.
    loader = DataLoader(
        reader,
        None,
        num_workers=workers if len(reader) > 1 else 0,
        collate_fn=tuple,
        generator=torch.Generator(),
    )
    read = 0
    for inputs, rest in loader:
        if (read := read + inputs.nbytes) > _BYTES_BETWEEN_RETURNS:
            read = 0
            return_freed_memory()
        yield inputs, rest
