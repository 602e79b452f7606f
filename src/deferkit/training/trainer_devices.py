"""Telling Lightning of a device, and of ranks that already exist."""

from typing import Any

import torch
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, SingleDeviceStrategy

from deferkit import parallel
from deferkit.core.hardware import Hardware
from deferkit.training.devices import USUAL_ACCELERATORS, local_rank, precision_for


def trainer_arguments(hardware: Hardware, device: torch.device) -> dict[str, Any]:
    ranks = parallel.world_size()
    arguments: dict[str, Any] = {
        "accelerator": device.type,
        "devices": ranks // hardware.nodes,
        "num_nodes": hardware.nodes,
        "precision": precision_for(hardware, device),
        "strategy": DDPStrategy() if ranks > 1 else "auto",
        "plugins": [_JoinedRanks(ranks // hardware.nodes)],
        "use_distributed_sampler": False,
    }
    if device.type not in USUAL_ACCELERATORS:
        arguments["strategy"] = SingleDeviceStrategy(device)
    if (device.type, arguments["precision"]) == ("cpu", "16-mixed"):
        # Asked by name, Lightning would use bf16 instead.
        arguments["plugins"].append(MixedPrecision(arguments.pop("precision"), "cpu"))
    return arguments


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
