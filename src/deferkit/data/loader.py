"""Batches cut by index from tensors that stay on the training device."""

import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from deferkit import parallel
from deferkit.core.streams import stream, stream_seed
from deferkit.data.augmenting import flip_and_shift
from deferkit.deferral.ledger import Feedback

_SHARE_OF_FREE_MEMORY = 0.5
# Feedback is laid out by case and expert for as many batches at a time as fit in this many cells.
_FEEDBACK_CELLS = 1 << 20


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    correct: Tensor
    observed: Tensor
    answers: Tensor
    rows: Tensor  # positions in the split
    # Multiplies a rank's summed loss, so that the mean over ranks is the mean over the batch. It
    # is 0 when a rank has no case left and is handed a stand-in to keep it in step.
    weight: float


class ResidentInputs:
    """Inputs on the device if they fit there. Otherwise each batch is copied from the host."""

    def __init__(self, inputs: np.ndarray, device: torch.device) -> None:
        self.device = device
        self._is_images = inputs.ndim == 4
        stored = inputs.transpose(0, 2, 3, 1) if self._is_images else inputs
        if not isinstance(stored, np.memmap):
            stored = np.require(stored, requirements=["C", "W"])
        self._tensor = torch.from_numpy(stored)
        if _fits(stored.nbytes, device):
            self._tensor = self._tensor.to(device)

    def __getitem__(self, rows: Tensor) -> Tensor:
        batch = self._tensor.index_select(0, rows.to(self._tensor.device)).to(self.device)
        # A view of (N, H, W, C) storage is already in channels-last order.
        return batch.permute(0, 3, 1, 2) if self._is_images else batch


class BatchLoader:
    """This rank's part of each batch. No case is repeated to even out the ranks."""

    def __init__(
        self,
        inputs: ResidentInputs,
        labels: np.ndarray,
        feedback: Feedback | Callable[[np.ndarray], Feedback],
        rows: np.ndarray,
        batch_size: int,
        *,
        shuffle_seed: int | None = None,
        augment: bool = False,
    ) -> None:
        self._inputs = inputs
        self._labels = labels
        self._feedback = feedback if callable(feedback) else feedback.take
        self._rows = rows
        self._batch_size = batch_size
        self._seed = shuffle_seed
        self._augment = augment
        self._epoch = 0
        # Lightning announces each epoch to `loader.batch_sampler.sampler.set_epoch`.
        self.batch_sampler = SimpleNamespace(sampler=SimpleNamespace(set_epoch=self.set_epoch))

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return math.ceil(len(self._rows) / self._batch_size)

    def __iter__(self) -> Iterator[Batch]:
        rank, ranks = parallel.rank(), parallel.world_size()
        order = self._rows
        generator = torch.Generator(self._inputs.device)
        if self._seed is not None:
            order = stream(self._seed, "shuffle", self._epoch).permutation(order)
            generator.manual_seed(stream_seed(self._seed, "augment", self._epoch, rank))
        for whole in self._batches(order):
            mine, weight = [column[rank::ranks] for column in whole], ranks / len(whole[0])
            if not len(mine[0]):
                mine, weight = [column[:1] for column in whole], 0.0
            rows, labels, correct, observed, answers = mine
            inputs = self._inputs[rows]
            if self._augment:
                inputs = flip_and_shift(inputs, generator)
            yield Batch(inputs, labels, correct, observed, answers, rows, weight)

    def _batches(self, order: np.ndarray) -> Iterator[tuple[Tensor, ...]]:
        """Each batch's rows, labels and feedback."""
        cells = self._batch_size * self._feedback(order[:1]).correct.size
        step = self._batch_size * max(1, _FEEDBACK_CELLS // cells)
        for start in range(0, len(order), step):
            rows = order[start : start + step]
            arrays = rows, self._labels[rows], *self._feedback(rows)
            columns = (torch.as_tensor(array, device=self._inputs.device) for array in arrays)
            yield from zip(*(column.split(self._batch_size) for column in columns), strict=True)


def _fits(size: int, device: torch.device) -> bool:
    if device.type == "cuda":
        return size < _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]
    return device.type == "cpu"
