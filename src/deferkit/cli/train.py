"""`deferkit train [-m] [OVERRIDE…]`."""

import os
import sys
from collections.abc import Sequence

from deferkit.cli.composing import HydraCommand, Job
from deferkit.cli.search import search
from deferkit.cli.summary import Outcome, table, verdict
from deferkit.cli.sweep import sweep
from deferkit.core.config_keys import OPTIMIZER_KEYS
from deferkit.core.errors import TrainingError, require
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete
from deferkit.training.ranks import slurm_tasks


def run(arguments: Sequence[str]) -> int:
    command = HydraCommand("train", arguments)
    if command.answered_by_hydra():
        return 0
    if command.is_search():
        return search(command)
    jobs = command.jobs()
    for job in jobs:
        _refuse_a_lost_setting(job)
    if command.is_sweep:
        return sweep(command, jobs)
    only = Run.of(jobs[0].config)
    if only.is_finished():
        print("This run has already finished. Add force=true to train it again.", file=sys.stderr)
    record = complete(only)
    if record["status"] == "failed":
        raise TrainingError(record["message"])
    if slurm_tasks() > 1 and os.environ["SLURM_PROCID"] != "0":
        return 0
    if record["status"] == "waiting":
        print(record["message"])
        return 0
    print(table([Outcome(only.config["method"].get("name", "run"), record)]))
    print(f"\n{verdict(record)}\n\nRun folder: {only.folder}")
    return 0


def _refuse_a_lost_setting(job: Job) -> None:
    given = {text.partition("=")[0] for text in job.overrides}
    for key, own in OPTIMIZER_KEYS.items():
        value = (job.config.get("optimizer") or {}).get(key, job.config.get(own))
        require(
            own not in given or value == job.config[own],
            f"{own} would have no effect, since optimizer.{key} is {value}. Set only one of them.",
        )
