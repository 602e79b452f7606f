"""Running a model over many cases in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from deferkit import parallel
from deferkit.core.errors import UserError

_VALUES_IN_A_CHUNK = 1 << 20
_MOST_CASES_IN_A_CHUNK = 2048

OnArrays = Callable[[np.ndarray], Sequence[np.ndarray]]
OnTensors = Callable[[Tensor], Sequence[Tensor]]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode that ends with the block, since it may be entered in the middle of a fit."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def device_of(module: nn.Module) -> torch.device:
    """Where the module's tensors are, or the CPU if it has none."""
    tensors = (*module.parameters(), *module.buffers())
    return tensors[0].device if tensors else torch.device("cpu")


def require_width(role: str, shape: Sequence[int], width: int) -> None:
    """Refuse a classifier's or a rejector's outputs if they have the wrong number of columns."""
    if tuple(shape[1:]) != (width,):
        raise UserError(
            f"The {role} gives outputs of shape {tuple(shape)}, where (N, {width}) is needed: the "
            "classifier has a logit for each class, and the rejector one for each expert."
        )


def chunk_by_chunk(function: OnArrays, inputs: np.ndarray) -> list[np.ndarray]:
    """Each of the function's outputs for all inputs."""
    size = min(_MOST_CASES_IN_A_CHUNK, max(1, _VALUES_IN_A_CHUNK // math.prod(inputs.shape[1:])))
    starts = range(0, max(1, len(inputs)), size)
    if hasattr(inputs, "batches") and len(inputs):
        # A lazy Dataset's workers read ahead.
        rows = np.split(np.arange(len(inputs)), starts[1:])
        parts = (function(batch.numpy()) for batch in inputs.batches(rows))
    else:
        parts = (function(np.array(inputs[start : start + size])) for start in starts)
    # Filled in place: holding the chunks too would double the memory.
    whole: list[np.ndarray] = []
    for start, part in zip(starts, parts, strict=True):
        whole = whole or [np.empty((len(inputs), *a.shape[1:]), a.dtype) for a in part]
        for array, piece in zip(whole, part, strict=True):
            array[start : start + size] = piece
    return whole


def shared_out(function: OnArrays, inputs: np.ndarray) -> list[np.ndarray]:
    """`chunk_by_chunk`, a part on each rank. Every rank must call it, and gets all the results."""
    parts = parallel.gather(chunk_by_chunk(function, inputs[shard(len(inputs))]))
    return parts[0] if len(parts) == 1 else [*map(np.concatenate, zip(*parts, strict=True))]


def on_arrays(function: OnTensors, module: nn.Module) -> OnArrays:
    """The function, called on the module's device with the module in evaluation mode."""
    device = device_of(module)

    def call(inputs: np.ndarray) -> list[np.ndarray]:
        with evaluating(module):
            return [part.cpu().numpy() for part in function(torch.from_numpy(inputs).to(device))]

    return call


def in_chunks(function: OnTensors, module: nn.Module, inputs: np.ndarray) -> list[np.ndarray]:
    """Each of the function's outputs for all inputs, with the module in evaluation mode."""
    return chunk_by_chunk(on_arrays(function, module), inputs)


def across_ranks(function: OnTensors, module: nn.Module, inputs: np.ndarray) -> list[np.ndarray]:
    """`in_chunks`, a part on each rank. Every rank must call it."""
    return shared_out(on_arrays(function, module), inputs)


def shard(count: int) -> slice:
    """This rank's part of `count` cases. The parts are in order and do not overlap."""
    rank, ranks = parallel.rank(), parallel.world_size()
    return slice(count * rank // ranks, count * (rank + 1) // ranks)
