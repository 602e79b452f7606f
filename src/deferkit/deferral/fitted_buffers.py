"""Modules whose buffers get their shapes from a fit."""

from typing import Any, ClassVar

from torch import nn


class FittedBuffers(nn.Module):
    """Loading a state gives each buffer the stored shape."""

    # A state may lack any other buffer, as the first release's files do.
    required: ClassVar[tuple[str, ...]] = ()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state:
                setattr(self, name, buffer.new_zeros(state[prefix + name].shape))
            elif name not in self.required:
                state[prefix + name] = buffer
        super()._load_from_state_dict(state, prefix, *rest)
