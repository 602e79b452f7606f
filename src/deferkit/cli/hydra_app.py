"""deferkit's config groups and its runs, inside a user's own Hydra application."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from deferkit.cli.composing import HydraCommand, resolved
from deferkit.cli.hydra_hooks import SearchPath
from deferkit.core.components import config_folder
from deferkit.core.errors import TrainingError, require
from deferkit.core.settings import GROUPS, OPTIONAL_GROUPS, Settings
from deferkit.runs.identity import Run
from deferkit.runs.launching import complete

_KEYS = {*GROUPS, *OPTIONAL_GROUPS, *(field.name for field in fields(Settings))}


def register_configs() -> None:
    """Put deferkit's config groups on Hydra's search path, after the application's own.

    Call it before `hydra.main` or `hydra.initialize`. The primary config `train` then composes
    every group, so your own can start with `defaults: [train, _self_]`.
    """
    SearchPath.provide("deferkit", config_folder())


def train(config: Mapping[str, Any] | Sequence[str]) -> Path:
    """Do what `deferkit train` does for one run, and return the run's folder.

    Args:
        config: A config composed from `train`, or a list of overrides. Top-level keys that are not
            deferkit's belong to your application, and do not enter the run.
    """
    if isinstance(config, DictConfig):
        config = resolved(config)
    elif not isinstance(config, Mapping):
        jobs = HydraCommand("train", [*config]).jobs()
        require(len(jobs) == 1, "deferkit.train makes one run. Call it once for each job.")
        config = jobs[0].config
    missing = sorted({*GROUPS, "seed", "output_dir", "force"} - config.keys())
    require(not missing, f"The config lacks {', '.join(missing)}. Put `train` in its defaults.")
    run = Run.of({key: value for key, value in config.items() if key in _KEYS})
    record = complete(run)
    if record["status"] != "finished":
        raise TrainingError(record["message"])
    return run.folder
