"""Running a model over many cases in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.core.errors import UserError, log, reason_of
from deferkit.core.large_arrays import OnArrays, chunk_by_chunk
from deferkit.networks.calling import mapped, tensors_in

OnTensors = Callable[..., Sequence[Tensor]]
_HALF = torch.bfloat16, torch.float16
_warn_once = cache(log.warning)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode that ends with the block, since it may be entered in the middle of a fit."""
    training = [part for part in module.modules() if part.training]
    # A policy's networks are in that mode already, and setting it is slow beside routing a case.
    if training:
        module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part in training:
            part.training = True


@contextmanager
def watching(network: nn.Module) -> Iterator[Callable[[Tensor], Tensor]]:
    """Gives a function from the network's latest output to the embedding behind it.

    That is the input of the last Linear layer that ran, or else the output itself.
    """
    given: list[Tensor] = []

    def note(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        given[:] = tensors_in(inputs)[:1]

    def embedding(output: Tensor) -> Tensor:
        return given[0] if given and given[0].shape[:-1] == output.shape[:1] else output

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(note))
        yield embedding


def start_training(network: nn.Module) -> None:
    """Training mode, except for the layers that the user has put in evaluation mode.

    If the whole network is in evaluation mode, as a loaded one is, only frozen parts stay so.
    """
    kept = [
        part
        for part in network.modules()
        if not part.training
        and (network.training or {p.requires_grad for p in part.parameters()} == {False})
    ]
    network.train()
    for part in kept:
        part.eval()


def to_array(tensor: Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so half precision becomes single precision."""
    return (tensor.float() if tensor.dtype in _HALF else tensor).detach().cpu().numpy()


def device_of(module: nn.Module) -> torch.device:
    """Where the module's tensors are, or the CPU if it has none."""
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def gpu_works(index: int = 0) -> bool:
    """torch also lists a GPU whose driver or architecture it cannot use. Only a kernel tells.

    The answer is not kept, since a GPU that is busy or full fails in the same way.
    """
    if index >= torch.cuda.device_count():
        return False
    try:
        (torch.ones(1, device=f"cuda:{index}") + 1).item()
    except Exception as error:
        _warn_once(f"GPU {index} cannot be used, so it is left out ({reason_of(error)}).")
        return False
    return True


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
    dtype = next((parameter.dtype for parameter in module.parameters()), None)

    def sent(array: np.ndarray | None) -> Any:
        given = getattr(array, "inputs", None)
        if given is None and array is not None:
            given = torch.from_numpy(np.require(array, None, "W"))
        return mapped(lambda each: each.to(device), given)

    def call(*arrays: np.ndarray | None) -> list[Any]:
        inputs, *rest = map(sent, arrays)
        if dtype in (*_HALF, torch.float64):
            inputs = mapped(lambda x: x.to(dtype) if x.is_floating_point() else x, inputs)
        with evaluating(module):
            return [None if part is None else to_array(part) for part in function(inputs, *rest)]

    return call


def in_chunks(function: OnTensors, module: nn.Module, inputs: np.ndarray) -> list[np.ndarray]:
    """Each of the function's outputs for all inputs, with the module in evaluation mode."""
    return chunk_by_chunk(on_arrays(function, module), inputs)
