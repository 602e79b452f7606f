"""Running a model over many cases in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from deferkit import parallel
from deferkit.core.errors import UserError
from deferkit.core.large_arrays import OnArrays, chunk_by_chunk

OnTensors = Callable[..., Sequence[Tensor]]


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


def on_arrays(function: OnTensors, module: nn.Module) -> OnArrays:
    """The function, called on the module's device with the module in evaluation mode."""
    device = device_of(module)

    def call(*arrays: np.ndarray | None) -> list[np.ndarray]:
        tensors = (
            None if a is None else torch.from_numpy(np.require(a, None, "W")).to(device)
            for a in arrays
        )
        with evaluating(module):
            return [part.cpu().numpy() for part in function(*tensors)]

    return call


def in_chunks(function: OnTensors, module: nn.Module, inputs: np.ndarray) -> list[np.ndarray]:
    """Each of the function's outputs for all inputs, with the module in evaluation mode."""
    return chunk_by_chunk(on_arrays(function, module), inputs)


def across_ranks(function: OnTensors, module: nn.Module, inputs: np.ndarray) -> list[np.ndarray]:
    """`in_chunks`, a part on each rank. Every rank must call it."""
    return parallel.shared_out(on_arrays(function, module), inputs)
