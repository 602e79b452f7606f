"""Fitted arrays as torch modules, so that they move, store and export with a network."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from deferkit.formulas.arrays import Weights


class Buffers(nn.Module):
    """Loading a state gives each buffer the stored shape."""

    # A state may lack any other buffer, as the files of earlier releases do.
    required: ClassVar[tuple[str, ...]] = ()

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @classmethod
    def of(cls, weights: Weights) -> Self:
        return cls(**tensors_of(weights))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state:
                setattr(self, name, buffer.new_zeros(state[prefix + name].shape))
            elif name not in self.required:
                state[prefix + name] = buffer
        super()._load_from_state_dict(state, prefix, *rest)


def tensors_of(weights: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in weights.flat().items()}


def arrays_of(module: nn.Module) -> dict[str, Any]:
    return {name: tensor.numpy(force=True) for name, tensor in module.named_buffers()}
