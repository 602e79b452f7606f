"""`deferkit train [-m] [OVERRIDE…]`."""

import sys
from collections.abc import Sequence
from typing import Any

from deferkit.cli.composing import HydraCommand, Job
from deferkit.cli.search import search
from deferkit.cli.summary import Outcome, table, verdict
from deferkit.cli.sweep import sweep
from deferkit.core.config_keys import OPTIMIZER_KEYS
from deferkit.core.errors import TrainingError, require
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete
from deferkit.training.ranks import Launch, outside_launch


def run(arguments: Sequence[str]) -> int:
    command = HydraCommand("train", arguments)
    if command.answered_by_hydra():
        return 0
    is_search, launch = command.is_search(), outside_launch()
    require(
        launch is None or not command.is_sweep,
        f"Every task that {launch and launch.launcher} started would run the whole sweep. Submit "
        "it from outside with cluster=gpus, or run one job without -m.",
    )
    if is_search:
        return search(command)
    jobs = command.jobs()
    for job in jobs:
        _refuse_a_lost_setting(job)
    if command.is_sweep:
        return sweep(command, jobs)
    only = Run.of(jobs[0].config if launch is None else _in_the_launchers_shape(jobs[0], launch))
    is_first = launch is None or launch.rank == 0
    if is_first and only.is_finished():
        print("This run has already finished. Add force=true to train it again.", file=sys.stderr)
    record = complete(only)
    if record["status"] == "failed":
        raise TrainingError(record["message"])
    if not is_first:
        return 0
    if record["status"] == "waiting":
        print(record["message"])
        return 0
    print(table([Outcome(only.config["method"].get("name", "run"), record)]))
    print(f"\n{verdict(record)}\n\nRun folder: {only.folder}")
    return 0


def _given_keys(job: Job) -> set[str]:
    return {text.partition("=")[0].lstrip("+") for text in job.overrides}


def _in_the_launchers_shape(job: Job, launch: Launch) -> dict[str, Any]:
    """What the command line says stands, and is refused later if it differs."""
    shape = {"devices": launch.ranks // launch.nodes, "nodes": launch.nodes}
    unsaid = {
        key: count for key, count in shape.items() if f"trainer.{key}" not in _given_keys(job)
    }
    return job.config | {"trainer": job.config["trainer"] | unsaid}


def _refuse_a_lost_setting(job: Job) -> None:
    given, most = _given_keys(job), job.config["trainer"].get("max_epochs")
    require(
        "epochs" not in given or not (isinstance(most, int) and 0 < most != job.config["epochs"]),
        f"epochs would have no effect, since trainer.max_epochs is {most}. Set only one of them.",
    )
    for key, own in OPTIMIZER_KEYS.items():
        value = (job.config.get("optimizer") or {}).get(key, job.config.get(own))
        require(
            own not in given or value == job.config[own],
            f"{own} would have no effect, since optimizer.{key} is {value}. Set only one of them.",
        )
