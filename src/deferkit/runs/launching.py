"""The way into a run: in this process, on workers, or as one of Slurm's tasks."""

from deferkit.core.errors import require
from deferkit.core.hardware import Hardware
from deferkit.core.records import Record, read_record
from deferkit.runs.identity import Run
from deferkit.runs.workers import run_on_workers
from deferkit.training import ranks


def complete(run: Run, sweep: str | None = None, threads: int | None = None) -> Record:
    """Take the run as far as it can go. Raises `UserError` if it cannot start."""
    hardware = Hardware.of(run.config["trainer"])
    # Slurm's tasks must all come to one view of this, which they do once they have joined.
    if ranks.slurm_tasks() == 1:
        if run.is_finished():
            return read_record(run.folder)
        require(
            hardware.nodes == 1,
            "trainer.nodes is above 1, which needs Slurm to start a task for each rank. Use "
            "cluster=nodes, or srun.",
        )
        if (count := ranks.ranks_on_a_node(hardware)) > 1:
            return run_on_workers(run, sweep, count, threads or ranks.usable_cores())

    from deferkit.runs.execution import execute

    if ranks.slurm_tasks() == 1:
        return execute(run, sweep, threads)
    ranks.adopt_slurm_ranks(hardware)
    with ranks.joined(hardware):
        return execute(run, sweep, threads)
