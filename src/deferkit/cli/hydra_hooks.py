"""What `hydra.main` would set up, made of Hydra's public parts, and Hydra's errors made clear."""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from deferkit.core.errors import UserError

_OF_THE_TRAINER = ("precision", "accelerator", "devices")


def flag_parser(name: str) -> argparse.ArgumentParser:
    """Hydra's flags."""
    parser = argparse.ArgumentParser(prog=f"deferkit {name}", add_help=False)
    parser.add_argument("overrides", nargs="*")
    for flags in (["--help", "-h"], ["--multirun", "-m"], ["--run", "-r"], ["--resolve"]):
        parser.add_argument(*flags, action="store_true")
    for flag in ("config-path", "config-name", "config-dir"):
        parser.add_argument(f"--{flag}", f"-c{flag[7]}")
    parser.add_argument("--package", "-p")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--info", "-i", nargs="?", const="all")
    others = "--hydra-help", "--version", "--shell-completion", "-sc"
    parser.add_argument(*others, dest="for_hydra", action="store_true")
    return parser


class SearchPath(SearchPathPlugin):
    """How further folders of configs reach Hydra, such as that of --config-dir."""

    _folders: ClassVar[dict[str, Path | None]] = {}

    @classmethod
    def provide(cls, provider: str, folder: Path | None) -> None:
        cls._folders[provider] = folder
        Plugins.instance().register(cls)

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for provider, folder in self._folders.items():
            if folder is not None:
                search_path.append(provider, f"file://{folder}")


class JobCallbacks:
    """Passes a launcher's events on to `hydra.callbacks`."""

    def __init__(self, config: DictConfig) -> None:
        self._callbacks = [*map(hydra.utils.instantiate, config.hydra.callbacks.values())]

    def on_job_start(self, **details: Any) -> None:
        for callback in self._callbacks:
            callback.on_job_start(**details)

    def on_job_end(self, **details: Any) -> None:
        for callback in reversed(self._callbacks):
            callback.on_job_end(**details)


@contextmanager
def clear_messages() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} is needed. Add {error.full_key}=VALUE.") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_reworded(str(error))) from error
    except ValueError as error:
        # Hydra's plain ValueError for a group that is given null, a number or a mapping.
        if "Config group override" not in str(error):
            raise
        raise UserError("A group takes the name of a choice. Add --help to see them.") from error


def _reworded(message: str) -> str:
    if "To append to your config" in message and "Could not override" in message:
        key = message.split("'")[1]
        if key in _OF_THE_TRAINER:
            return f"Unknown key {key}. Did you mean trainer.{key}?"
        if key.startswith(("trainer.", "optimizer.", "scheduler.", "callbacks.", "logger.")):
            return f"Unknown key {key}. To pass on an argument that the config lacks, write +{key}."
        return (
            f"Unknown key {key}. Add --help to the command to see the keys and their values. "
            f"For a field that a part's YAML file leaves out, write +{key}."
        )
    if "mismatched input" in message or "Exception" in message or "no viable" in message:
        first_line = message.splitlines()[0]
        return (
            f"Cannot read an override ({first_line}). Write KEY=VALUE, and quote a value that "
            "holds brackets, commas or accents twice: \"KEY='VALUE'\"."
        )
    return message.split("Config search path:")[0].strip()
