"""Running a model over many cases in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from deferkit import parallel
from deferkit.core.chunks import OnArrays, chunk_by_chunk
from deferkit.core.errors import UserError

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
