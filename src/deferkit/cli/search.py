"""A search such as Optuna's. It sees validation metrics only, and shows its winner's test alone."""

import json
import logging
import math
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from deferkit.cli.composing import HydraCommand, resolved
from deferkit.cli.summary import summary
from deferkit.core.errors import TrainingError, require
from deferkit.core.files import write_json
from deferkit.core.records import Record
from deferkit.core.run_folder import read_record
from deferkit.report.wording import counted
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete

_TRIAL_FORMAT = 1


def _objective(record: Record, maximises: bool) -> float:
    """The team's accuracy on validation, or its cost there. A failed trial is the worst."""
    if record["status"] != "finished" or record["validation"] is None:
        return -math.inf if maximises else math.inf
    accuracy, cost = record["validation"]["system_accuracy"], record["validation"]["system_cost"]
    if accuracy is None or cost is None:
        # Too few validation answers were bought, so the estimate that chose the policy stands in.
        cost = record.get("selection_cost")
        require(cost is not None, "This method gives no validation metric to search by.")
        assert cost is not None
        accuracy = 1 - cost
    return accuracy if maximises else cost


def _trial(folder: Path, maximises: bool, config: DictConfig) -> float:
    """What the sweeper calls, perhaps on another machine. It leaves a note of each trial."""
    hydra, run = HydraConfig.get(), Run.of(resolved(config))
    record = complete(run, f"search-{folder.name}")
    require(record["status"] != "waiting", "A search cannot wait for a person's answers.")
    value = _objective(record, maximises)
    note = {"overrides": list(hydra.overrides.task), "run": run.folder, "value": value}
    write_json(folder / f"trial-{hydra.job.num}.json", {"format": _TRIAL_FORMAT, **note})
    return value


def search(command: HydraCommand) -> int:
    hydra = command.config.hydra
    direction = str(hydra.sweeper.get("direction", "minimize"))
    require("," not in direction, "A search has one objective. Give one hydra.sweeper.direction.")
    maximises, folder = "maximize" in direction, Path(hydra.sweep.dir).absolute()
    # The sweeper would print a mistake twice more before raising it.
    logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.CRITICAL)
    command.search(partial(_trial, folder, maximises))

    paths = sorted(folder.glob("trial-*.json"), key=lambda path: int(path.stem.partition("-")[2]))
    trials = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    if not (finished := [trial for trial in trials if trial["value"] is not None]):
        raise TrainingError(
            f"Every trial failed. {read_record(Path(trials[-1]['run']))['message']}"
        )
    best = (max if maximises else min)(finished, key=lambda trial: trial["value"])
    record = read_record(Path(best["run"]))
    common = set.intersection(*(set(trial["overrides"]) for trial in trials))
    print(
        f"The best of {counted(len(trials), 'trial')}, of which {len(trials) - len(finished)} "
        f"failed, has a validation {'accuracy' if maximises else 'cost'} of "
        f"{best['value']:.4g}:\n  "
        + " ".join(text for text in best["overrides"] if text not in common)
    )
    print(f"\n{summary(record, 'best')}\n\nRun folder: {best['run']}")
    return 0
