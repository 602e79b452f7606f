"""Telling Lightning of a device, and of ranks that already exist."""

from typing import Any

import torch
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from deferkit import parallel
from deferkit.core.hardware import Hardware
from deferkit.core.instantiating import parameters_of
from deferkit.training.devices import USUAL_ACCELERATORS, local_rank, precision_for

# Newer versions of torch have renamed this argument.
_SYNC_BUFFERS = next(
    name
    for name in ("forward_sync_buffers", "broadcast_buffers")
    if name in parameters_of(torch.nn.parallel.DistributedDataParallel)
)


def trainer_arguments(
    hardware: Hardware, device: torch.device, module: torch.nn.Module | None = None
) -> dict[str, Any]:
    ranks, strategy = parallel.world_size(), None
    nodes = min(hardware.nodes, ranks)
    if ranks > 1:
        # Lightning reads only this rank's entry, and this rank may see no other GPU.
        devices = [device] * (ranks // nodes)
        options: dict[str, Any] = {} if _buffers_change(module) else {_SYNC_BUFFERS: False}
        strategy = DDPStrategy(parallel_devices=devices, **options)
    arguments: dict[str, Any] = {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "num_nodes": nodes,
        "precision": precision_for(hardware, device),
        "strategy": strategy or "auto",
        "plugins": [_JoinedRanks(ranks // nodes)],
        "use_distributed_sampler": False,
    }
    if device.type not in USUAL_ACCELERATORS:
        arguments["strategy"] = SingleDeviceStrategy(device)
    if (device.type, arguments["precision"]) == ("cpu", "16-mixed"):
        # Asked by name, Lightning would use bf16 instead.
        arguments["plugins"].append(MixedPrecision(arguments.pop("precision"), "cpu"))
    return arguments


def _buffers_change(module: torch.nn.Module | None) -> bool:
    """The buffers of deferkit's own layers are constants, which DDP need not send in each step."""
    return module is None or any(
        [*layer.buffers(recurse=False)] and not type(layer).__module__.startswith("deferkit.")
        for layer in module.modules()
    )


class _JoinedRanks(LightningEnvironment):
    """The ranks already exist and know each other.

    Left to itself, Lightning would start more processes, or take over Slurm's signals.
    """

    def __init__(self, ranks_on_a_node: int) -> None:
        super().__init__()
        self._ranks_on_a_node = ranks_on_a_node

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return local_rank()

    def node_rank(self) -> int:
        return parallel.rank() // self._ranks_on_a_node
