"""`deferkit train [-m] [OVERRIDE…]`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from deferkit.cli.composing import HydraCommand, Job
from deferkit.cli.search import search
from deferkit.cli.summary import summary
from deferkit.cli.sweep import sweep
from deferkit.core.errors import TrainingError, require
from deferkit.core.records import Record
from deferkit.core.run_folder import mark_as_current, newest_run
from deferkit.core.settings import OPTIMIZER_KEYS
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete
from deferkit.training.loggers.wandb_client import trial_id
from deferkit.training.ranks import Launch, outside_launch

_OF_NETWORKS = {"epochs", "batch_size", "learning_rate", "weight_decay", "optimizer", "scheduler"}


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
    jobs = [] if is_search else command.jobs()
    require(
        len(jobs) == 1 or not trial_id() or command.config.logger.get("name") != "wandb",
        "A trial of wandb agent is one run. List the values in the sweep file, and leave out -m.",
    )
    if is_search:
        return search(command)
    for job in jobs:
        refuse_a_lost_setting(job)
    if command.is_sweep:
        return sweep(command, jobs)
    only = Run.of(jobs[0].config if launch is None else _in_the_launchers_shape(jobs[0], launch))
    train_one(only, is_first=launch is None or launch.rank == 0)
    return 0


def train_one(
    only: Run, is_first: bool = True, describe: Callable[[Record], str] = summary
) -> Record:
    """Take a run as far as it can go. The first rank says how it ended."""
    if is_first:
        note_if_finished(only)
    return announced(complete(only), only, is_first, describe)


def note_if_finished(only: Run) -> None:
    if only.is_finished():
        print("This run has already finished. Add force=true to train it again.", file=sys.stderr)
        mark_as_current(only.folder)


def announced(
    record: Record, only: Run, is_first: bool = True, describe: Callable[[Record], str] = summary
) -> Record:
    if record["status"] == "failed":
        raise TrainingError(record["message"])
    if is_first and record["status"] == "waiting":
        print(record["message"])
    elif is_first:
        print(file=sys.stderr)
        print(f"{describe(record)}\n\nRun folder: {only.folder}", flush=True)
        current = newest_run(only.folder.parent)
        if current != only.folder:
            print(
                f"The router in use in {current.parent} is still {current.name}.", file=sys.stderr
            )
    return record


def _in_the_launchers_shape(job: Job, launch: Launch) -> dict[str, Any]:
    """What the command line says stands, and is refused later if it differs."""
    shape = {"devices": launch.ranks // launch.nodes, "nodes": launch.nodes}
    unsaid = {key: count for key, count in shape.items() if f"trainer.{key}" not in job.given}
    return job.config | {"trainer": job.config["trainer"] | unsaid}


def refuse_a_lost_setting(job: Job) -> None:
    given, most = job.given, job.config["trainer"].get("max_epochs")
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
    data, model = job.config["data"], job.config["model"]
    is_given = data.get("probabilities") or data.get("prediction")
    is_cross_fitted = (
        str(model.get("_target_")).startswith("deferkit.classifiers.")
        and model.get("name") != "given"
    )
    require(
        not (is_given and is_cross_fitted),
        "The table holds an existing model's output, so no other is fitted. Leave out model=.",
    )
    has_rejector = "rejector" not in job.config["method"].get("ignores", ())
    if is_cross_fitted and not has_rejector and (idle := given & _OF_NETWORKS):
        names = ", ".join(sorted(idle))
        print(f"warning: this run trains no network, so it ignores {names}.", file=sys.stderr)
