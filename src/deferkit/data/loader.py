"""Batches, cut by index from tensors that stay on the training device, or read from a Dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deferkit import parallel
from deferkit.core.answers import NO_ANSWER
from deferkit.core.errors import require
from deferkit.core.streams import stream, stream_seed
from deferkit.data.lazy_inputs import LazyInputs, in_order
from deferkit.deferral.ledger import Feedback
from deferkit.networks.calling import Inputs, mapped

# Some versions of torch compute wrong batch norm gradients there in channels-last order.
WITHOUT_CHANNELS_LAST = {"mps"}
_SHARE_OF_FREE_MEMORY = 0.5
# Feedback is laid out by case and expert for as many batches at a time as fit in this many cells.
_FEEDBACK_CELLS = 1 << 20


@dataclass(eq=False)
class Batch:
    """This rank's part of a batch. It also unpacks as `inputs, labels, answers`.

    Unpacked, the answers of a single expert have the shape (N,).

    Args:
        inputs: The cases: a tensor, or a dict or a tuple of them.
        labels: (N,) classes.
        correct: (N, E), whether each expert was right; from 0 to 1 where that is imputed.
        observed: (N, E), whether anything is known of the expert.
        answers: (N, E) classes, or −1 where unknown or imputed.
        rows: The cases' positions in their split.
        weight: Multiplies a rank's summed loss, so that the mean over ranks is the mean over the
            batch. It is 0 when a rank has no case left and is handed a stand-in to keep in step.
    """

    inputs: Inputs
    labels: Tensor
    correct: Tensor
    observed: Tensor
    answers: Tensor
    rows: Tensor
    weight: float

    def __getitem__(self, place: int | slice) -> Any:
        return (self.inputs, self.labels, self.answers.squeeze(1))[place]

    def __len__(self) -> int:
        return 3

    @classmethod
    def of(cls, batch: Any) -> "Batch":
        """Also from an ordinary DataLoader's (inputs, labels) or (inputs, labels, answers)."""
        if isinstance(batch, Batch):
            return batch
        batch = in_order(batch)
        require(
            isinstance(batch, tuple | list) and len(batch) > 1,
            f"A batch is a {type(batch).__name__}. Give (inputs, labels) or (inputs, labels, "
            "answers), or a dict with `labels`.",
        )
        inputs, labels, *given = batch
        labels = _class_columns(labels, "labels")
        require(labels.shape[1] == 1, "Give each label as the position of its class, not one-hot.")
        answers = (
            _class_columns(given[0], "answers") if given else torch.full_like(labels, NO_ANSWER)
        )
        labels = labels[:, 0]
        correct, rows = (answers == labels[:, None]).float(), torch.zeros_like(labels)
        return cls(inputs, labels, correct, answers >= 0, answers, rows, 1 / len(labels))

    @staticmethod
    def inputs_of(batch: Any) -> Inputs:
        """What to predict on, from a batch of any of those kinds, a bare tensor or a bare dict."""
        if isinstance(batch, Batch) and not batch.weight:
            return mapped(lambda each: each[:0], batch.inputs)
        batch = in_order(batch)
        return batch if isinstance(batch, Tensor | Mapping) else batch[0]


class ResidentInputs:
    """Inputs on the device if they fit there. Otherwise each batch is copied from the host."""

    def __init__(self, inputs: np.ndarray, device: torch.device) -> None:
        self._is_images = inputs.ndim == 4
        stored = inputs.transpose(0, 2, 3, 1) if self._is_images else inputs
        if not isinstance(stored, np.memmap):
            stored = np.require(stored, requirements=["C", "W"])
        self._tensor = torch.from_numpy(stored)
        if _fits(stored.nbytes, device):
            self._tensor = self._tensor.to(device)

    def batches(self, rows: Sequence[np.ndarray], seed: int) -> Iterator[Tensor]:
        if not rows:
            return
        together = torch.as_tensor(np.concatenate(rows), device=self._tensor.device)
        for places in together.split([len(part) for part in rows]):
            batch = self._tensor.index_select(0, places)
            # A view of (N, H, W, C) storage is already in channels-last order.
            yield batch.permute(0, 3, 1, 2) if self._is_images else batch


@dataclass(eq=False, repr=False)
class BatchLoader:
    """This rank's part of each batch. No case is repeated to even out the ranks.

    A last batch with fewer than `smallest` cases for each rank joins the one before it. `sample`
    gives an epoch's rows in place of a shuffle.
    """

    inputs: ResidentInputs | LazyInputs
    labels: np.ndarray
    device: torch.device
    feedback: Callable[[np.ndarray], Feedback]
    rows: np.ndarray
    batch_size: int
    shuffle_seed: int | None = None
    augment: bool = False
    smallest: int = 0
    pairs: bool = False
    contiguous: bool = False
    drop_last: bool = False
    sample: Callable[[int], np.ndarray] | None = None

    def __post_init__(self) -> None:
        least = self.smallest * parallel.world_size()
        self.rows = np.resize(self.rows, max(len(self.rows), least))
        starts = range(self.batch_size, len(self.rows) - max(least - 1, 0), self.batch_size)
        self._sizes = np.diff([0, *starts, len(self.rows)]).tolist() if len(self.rows) else []
        if self.drop_last and self._sizes[-1] < self.batch_size < len(self.rows):
            self._sizes.pop()
        self._epoch = 0
        # Lightning announces each epoch to `loader.batch_sampler.sampler.set_epoch`.
        self.batch_sampler = SimpleNamespace(sampler=SimpleNamespace(set_epoch=self.set_epoch))

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[Any]:
        rank, ranks = parallel.rank(), parallel.world_size()
        order, seed = self.rows, 0
        generator = torch.Generator()
        if self.shuffle_seed is not None:
            order = stream(self.shuffle_seed, "shuffle", self._epoch).permutation(order)
            if self.sample:
                order = np.resize(self.sample(self._epoch), len(order))
            generator.manual_seed(stream_seed(self.shuffle_seed, "augment", self._epoch, rank))
            seed = stream_seed(self.shuffle_seed, "transforms", self._epoch)
        wholes = np.split(order, np.cumsum(self._sizes, dtype=int))[:-1]
        # A rank that has no case of a batch gets its first as a stand-in.
        parts = [whole[rank::ranks] if rank < len(whole) else whole[:1] for whole in wholes]
        batches = zip(self._columns(parts), self.inputs.batches(parts, seed), strict=True)
        for size, (columns, inputs) in zip(self._sizes, batches, strict=True):
            rows, labels, correct, observed, answers = columns
            inputs = mapped(lambda each: _sent(each, self.device), inputs)
            if self.augment:
                inputs = flip_and_shift(inputs, generator)
            if self.contiguous or self.pairs or self.device.type in WITHOUT_CHANNELS_LAST:
                inputs = mapped(Tensor.contiguous, inputs)
            weight = ranks / size if rank < size else 0.0
            batch = Batch(inputs, labels, correct, observed, answers, rows, weight)
            yield batch[:2] if self.pairs else batch

    def _columns(self, parts: list[np.ndarray]) -> Iterator[tuple[Tensor, ...]]:
        """Each batch's rows, labels and feedback."""
        cells = self.batch_size * self.feedback(self.rows[:1]).correct.shape[1]
        step = max(1, _FEEDBACK_CELLS // cells)
        for start in range(0, len(parts), step):
            some = parts[start : start + step]
            rows, sizes = np.concatenate(some), [*map(len, some)]
            arrays = rows, self.labels[rows], *self.feedback(rows)
            columns = (torch.as_tensor(array, device=self.device) for array in arrays)
            yield from zip(*(column.split(sizes) for column in columns), strict=True)


def _class_columns(values: Any, kind: str) -> Tensor:
    """A DataLoader's labels or answers as (N, columns) int64, with NaN as no answer."""
    # The default collate function turns a list for each case into a tensor for each expert.
    if isinstance(values, list | tuple) and all(isinstance(each, Tensor) for each in values):
        values = torch.stack([*values], dim=1)
    problem = f"Give a batch's {kind} as whole numbers: the position of each case's class."
    require(isinstance(values, Tensor), problem)
    if values.is_floating_point():
        values = values.nan_to_num(NO_ANSWER) if kind == "answers" else values
        require(values.equal(values.round()), problem)
    return values.long().reshape(len(values), -1)


def _sent(batch: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory does not wait for the GPU, so the next batch is read meanwhile."""
    if batch.is_cpu and device.type == "cuda":
        return batch.pin_memory().to(device, non_blocking=True)
    return batch.to(device)


def _fits(size: int, device: torch.device) -> bool:
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else np.inf
    return size < _SHARE_OF_FREE_MEMORY * free


def flip_and_shift(images: Tensor, generator: torch.Generator) -> Tensor:
    """Mirror half of the images, and move each by up to an eighth of its size, repeating edges.

    The images stay on their device. The few draws come from a CPU generator, so that every device
    sees the same.
    """
    count, _, height, width = images.shape
    device = images.device

    def shifted(size: int) -> Tensor:
        reach = size // 8
        shift = torch.randint(-reach, reach + 1, (count, 1), generator=generator)
        return (torch.arange(size) + shift).clamp(0, size - 1)

    rows, columns = shifted(height), shifted(width)
    mirrored = torch.rand(count, 1, generator=generator) < 0.5
    columns = torch.where(mirrored, columns.flip(1), columns)
    rows, columns = (index.to(device, non_blocking=True) for index in (rows, columns))
    cases = torch.arange(count, device=device)[:, None, None]
    pixels = images.permute(0, 2, 3, 1)[cases, rows[:, :, None], columns[:, None, :]]
    return pixels.permute(0, 3, 1, 2)
