"""Finding the ranks of a distributed run, and joining them up."""

import ipaddress
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from deferkit.core.errors import require
from deferkit.core.hardware import Hardware

if TYPE_CHECKING:
    from deferkit.training.watchdog import Watchdog

# Ranks may wait for hours while another job trains a shared stage. A dead rank is noticed sooner.
_PATIENCE = timedelta(days=2)


class Launch(NamedTuple):
    """Ranks that were started from outside."""

    launcher: str
    rank: int
    ranks: int
    nodes: int


def outside_launch() -> Launch | None:
    """torchrun comes first, since srun may have started one torchrun on each node."""
    environ = os.environ
    if "TORCHELASTIC_RUN_ID" in environ and "RANK" in environ:
        ranks, nodes = int(environ["WORLD_SIZE"]), int(environ["GROUP_WORLD_SIZE"])
        return Launch("torchrun", int(environ["RANK"]), ranks, nodes)
    if slurm_tasks() > 1:
        nodes = int(environ["SLURM_STEP_NUM_NODES"])
        return Launch("Slurm", int(environ["SLURM_PROCID"]), slurm_tasks(), nodes)
    return None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def slurm_tasks() -> int:
    """How many tasks the Slurm step has that this process belongs to. A batch script has one."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def ranks_on_a_node(hardware: Hardware) -> int:
    if isinstance(hardware.devices, tuple):
        return len(hardware.devices)
    if hardware.devices != "auto":
        return hardware.devices
    import torch

    gpus, launch = torch.cuda.device_count(), outside_launch()
    # Each of a launcher's ranks may see only its own GPU.
    return launch.ranks // launch.nodes if launch and gpus == 1 else max(1, gpus)


def adopt(launch: Launch, hardware: Hardware) -> None:
    """The launcher's processes are the ranks."""
    devices = ranks_on_a_node(hardware)
    require(
        (launch.ranks, launch.nodes) == (devices * hardware.nodes, hardware.nodes),
        f"{launch.launcher} started {launch.ranks} task(s) on {launch.nodes} node(s), but the "
        f"trainer has {devices} device(s) on each of {hardware.nodes}. Set trainer.devices to the "
        "tasks per node, and trainer.nodes to the nodes.",
    )
    if launch.launcher == "Slurm":
        adopt_slurm_ranks(hardware)


def adopt_slurm_ranks(hardware: Hardware) -> None:
    """Say in torch's terms what Slurm says in its own."""
    environ, nodes = os.environ, hardware.nodes
    first_host = "127.0.0.1"
    if nodes > 1:
        command = ["scontrol", "show", "hostnames", environ["SLURM_STEP_NODELIST"]]
        first_host = subprocess.check_output(command, text=True).split()[0]
    port = 20000 + (int(environ["SLURM_JOB_ID"]) * 7 + int(environ["SLURM_STEP_ID"])) % 10000
    environ.update(
        RANK=environ["SLURM_PROCID"],
        LOCAL_RANK=environ["SLURM_LOCALID"],
        WORLD_SIZE=str(slurm_tasks()),
    )
    environ.setdefault("MASTER_ADDR", first_host)
    environ.setdefault("MASTER_PORT", str(port))


@contextmanager
def process_group(
    hardware: Hardware, on_lost: Callable[[str], object] | None = None
) -> Iterator["Watchdog"]:
    """Join the process group that the environment describes.

    If a rank fails and this one does not end by itself, `on_lost` is told why and the process ends.

    A group's threads run until nothing refers to it, and one that frees a tensor while Python shuts
    down aborts the process. So nothing may keep a group past the end of this block.
    """
    import torch
    import torch.distributed as dist
    import torch.distributed.nn  # imported any later, it keeps the group in its default arguments

    from deferkit.training.devices import device_for
    from deferkit.training.watchdog import Watchdog

    device = device_for(hardware, int(os.environ["LOCAL_RANK"]))
    if on_gpu := device.type == "cuda":
        torch.cuda.set_device(device)
    # Left to itself gloo listens where the host's name points, which is often a loopback address.
    if sys.platform == "linux" and "GLOO_SOCKET_IFNAME" not in os.environ:
        first_host = os.environ["MASTER_ADDR"] if hardware.nodes > 1 else "127.0.0.1"
        if interface := interface_towards(first_host):
            os.environ["GLOO_SOCKET_IFNAME"] = interface
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
    watchdog = Watchdog(on_lost)
    try:
        yield watchdog
    except BaseException as error:
        watchdog.fail(str(error) or type(error).__name__)
        raise
    finally:
        # Under NCCL this would wait for ever for ranks that are stuck in a collective.
        if watchdog.finish() or not on_gpu:
            dist.destroy_process_group()


def interface_towards(host: str) -> str | None:
    """By the routing table. Nothing is sent. None if it cannot be told."""
    with suppress(OSError):
        address = ipaddress.IPv4Address(socket.gethostbyname(host))
        if address.is_loopback and host in ("localhost", str(address)):
            return "lo"
        # A name that points at loopback is this node's own. Others come in by the default route.
        return _routed(0 if address.is_loopback else int.from_bytes(address.packed, "little"))
    return None


def _routed(address: int) -> str | None:
    routes = []
    for line in Path("/proc/net/route").read_text().splitlines()[1:]:
        name, destination, _, _, _, _, metric, mask, *_ = line.split()
        if address & int(mask, 16) == int(destination, 16):
            routes.append((-int(mask, 16).bit_count(), int(metric), name))
    return min(routes)[2] if routes else None
