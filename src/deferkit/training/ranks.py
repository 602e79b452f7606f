"""Finding the ranks of a distributed run, and joining them up."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from deferkit.core.errors import require
from deferkit.core.hardware import Hardware

# Ranks may wait for hours while another job trains a shared stage. A dead rank is noticed sooner.
_PATIENCE = timedelta(days=2)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def slurm_tasks() -> int:
    """How many tasks the Slurm step has that this process belongs to. A batch script has one."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def ranks_on_a_node(hardware: Hardware) -> int:
    if hardware.devices != "auto":
        return hardware.devices
    import torch

    return max(1, torch.cuda.device_count())


def adopt_slurm_ranks(hardware: Hardware) -> None:
    """Under `srun` the tasks are the ranks."""
    environ, devices = os.environ, ranks_on_a_node(hardware)
    nodes = int(environ["SLURM_STEP_NUM_NODES"])
    require(
        (slurm_tasks(), nodes) == (devices * hardware.nodes, hardware.nodes),
        f"Slurm started {slurm_tasks()} tasks on {nodes} node(s), but the trainer has {devices} "
        f"device(s) on each of {hardware.nodes}. Set trainer.devices to the tasks per node, and "
        "trainer.nodes to the nodes.",
    )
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
def joined(hardware: Hardware) -> Iterator[None]:
    """Join the process group that the environment describes."""
    import torch
    import torch.distributed as dist

    from deferkit.training.devices import device_for

    on_gpu = device_for(hardware).type == "cuda"
    if on_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if hardware.nodes == 1 and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()
