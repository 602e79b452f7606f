"""From the `trainer` settings to a device, its precision and its threads."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from deferkit import parallel
from deferkit.core.errors import TrainingError, require
from deferkit.core.hardware import Hardware

if TYPE_CHECKING:
    import torch

# Below this many input values in a batch, more threads cost more than they save.
_SMALL_BATCH = 1 << 15
USUAL_ACCELERATORS = ("auto", "cpu", "gpu", "cuda", "mps")


def device_for(hardware: Hardware) -> "torch.device":
    """This rank's device."""
    import torch

    if (name := hardware.accelerator) not in USUAL_ACCELERATORS:
        from pytorch_lightning.accelerators import AcceleratorRegistry

        known = [
            other
            for other in AcceleratorRegistry
            if other in USUAL_ACCELERATORS or hasattr(torch, other)
        ]
        require(
            name in known, f"trainer.accelerator is {name!r}. Choose auto, gpu, {', '.join(known)}."
        )
        require(hardware.devices == 1, f"{name} is used as one device. Set trainer.devices=1.")
        return torch.device(name, 0)
    gpus = 0 if hardware.accelerator in ("cpu", "mps") else torch.cuda.device_count()
    has_mps = torch.backends.mps.is_available()
    if hardware.accelerator == "mps" or (hardware.accelerator == "gpu" and has_mps):
        require(has_mps, "torch finds no Apple GPU (mps) on this machine. Use trainer=cpu.")
        require(parallel.world_size() == 1, "mps is one device. Set trainer.devices=1.")
        return torch.device("mps")
    wanted = 1 if hardware.devices == "auto" else hardware.devices
    if gpus == 0 and hardware.accelerator in ("auto", "cpu"):
        return torch.device("cpu")
    require(
        gpus >= wanted,
        f"The trainer needs {wanted} CUDA GPU(s), and {gpus} can be seen. Use trainer=cpu or "
        "trainer=ddp_cpu, or lower trainer.devices.",
    )
    return torch.device("cuda", local_rank())


def precision_for(hardware: Hardware, device: "torch.device") -> str:
    import torch

    if hardware.precision != "auto":
        return hardware.precision
    native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16-mixed" if native else "32-true"


@contextmanager
def thread_limit(hardware: Hardware, batch_values: int, share: int | None = None) -> Iterator[None]:
    """`batch_values` counts the numbers in a batch. `share` is this process's part of the cores."""
    torch, threads = sys.modules.get("torch"), hardware.threads
    before = torch.get_num_threads() if torch else None
    if threads == "auto":
        threads = 1 if batch_values < _SMALL_BATCH else share or before  # type: ignore[assignment]
    with ExitStack() as stack:
        if torch:
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(threads)
        stack.enter_context(threadpool_limits(threads))
        yield


@contextmanager
def compiled(module: "torch.nn.Module", backend: bool | str) -> Iterator[None]:
    """The module's networks are compiled for the block, and can be copied and saved after it."""
    import torch

    networks = list(module.children()) if backend else []
    for network in networks:
        network.forward = torch.compile(
            network.forward, backend=backend if isinstance(backend, str) else "inductor"
        )
    try:
        yield
    finally:
        for network in networks:
            del network.forward


@contextmanager
def explaining_full_memory(batch_size: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise TrainingError(
            f"The device ran out of memory with batch_size={batch_size}. Lower it; with "
            "+trainer.accumulate_grad_batches=N, N such batches make one step. A smaller network "
            "or trainer.precision=bf16-mixed needs less too."
        ) from error


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0)) if parallel.world_size() > 1 else 0
