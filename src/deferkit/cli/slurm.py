"""What a sweep does differently when submitit sends its jobs to Slurm."""

import shutil
from pathlib import Path

from omegaconf import DictConfig

from deferkit.core.errors import require
from deferkit.runs.identity import Run
from deferkit.training.loggers.lightning_logger import logger_of


def is_slurm(launcher: DictConfig) -> bool:
    return launcher._target_.endswith("SlurmLauncher")


def check(run: Run, launcher: DictConfig) -> None:
    """Find mistakes now, rather than after a wait in the queue."""
    from deferkit.methods.recipe import Recipe

    hardware = Recipe.of(run.config).hardware
    logger_of(run.config["logger"])
    on_slurm = is_slurm(launcher)
    require(
        not on_slurm or shutil.which("sbatch"),
        "This launcher submits to Slurm, but sbatch is not on PATH. Run it on a login node.",
    )
    # A single task may hold several devices: it starts their workers itself.
    tasks = (launcher.nodes, launcher.tasks_per_node)
    devices = len(hardware.devices) if isinstance(hardware.devices, tuple) else hardware.devices
    matched = on_slurm and tasks == (hardware.nodes, devices)
    require(
        matched or (tasks == (1, 1) and hardware.nodes == 1),
        f"The launcher asks for {tasks[1]} task(s) on each of {tasks[0]} node(s), but this job has "
        f"trainer.devices={hardware.devices} and trainer.nodes={hardware.nodes}. Make them equal, "
        "and submit each shape separately.",
    )


def wait_for_the_rest(folder: str) -> None:
    """The launcher gives up at the first job that dies, while the others are still at work."""
    import submitit

    for path in sorted(Path(folder.split("%")[0]).rglob("*_submitted.pkl")):
        submitit.SlurmJob(folder, path.name.removesuffix("_submitted.pkl")).wait()
