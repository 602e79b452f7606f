"""Hydra's composition, sweeps and launchers, driven one step at a time.

`hydra.main` composes and launches in one go. Separating the two lets a command check every job
before any starts, and launch only those that still have work to do.
"""

import argparse
import copy
import itertools
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from deferkit.core.choices import config_folder
from deferkit.core.errors import UserError, require

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    overrides: tuple[str, ...]
    config: dict[str, Any]


def resolved(config: DictConfig) -> dict[str, Any]:
    """A job's config as plain values, without Hydra's own section."""
    keys = [str(key) for key in config if key != "hydra"]
    copied = copy.deepcopy(config)
    values = {}
    for key in keys:
        value = copied[key]
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        values[key] = value
    return values


class HydraCommand:
    """One command line of a Hydra app whose primary config is `conf/<name>.yaml`."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        parser = _parser(name)
        self._flags = parser.parse_intermixed_args(list(arguments))
        self._name = self._flags.config_name or name
        self._arguments = list(arguments)
        self._program = parser.prog

    def answered_by_hydra(self) -> bool:
        """Let Hydra answer --help, --cfg or --info. Returns whether one of them was given."""
        flags = self._flags
        if not (flags.help or flags.cfg or flags.info or flags.for_hydra):
            return False
        if flags.help or flags.cfg:
            # Hydra would answer a mistaken override with a traceback and status 1.
            with _clear_messages():
                self._start_hydra()
                self._compose(flags.overrides, RunMode.MULTIRUN, validate=False)
        GlobalHydra.instance().clear()
        _ConfigDir.folder = None
        app = hydra.main(str(config_folder()), self._name, version_base="1.3")(lambda config: None)
        original, sys.argv = sys.argv, [self._program, *self._arguments]
        try:
            app()
        finally:
            sys.argv = original
        return True

    def jobs(self) -> list[Job]:
        """Compose every job that the command line asks for."""
        with _clear_messages():
            self._start_hydra()
            overrides = self._flags.overrides
            self.config = self._compose(overrides, RunMode.MULTIRUN, validate=False)
            self.is_sweep = self._flags.multirun or self.config.hydra.mode == RunMode.MULTIRUN
            if not self.is_sweep:
                return [Job(tuple(overrides), resolved(self._compose(overrides, RunMode.RUN)))]
            self.config = self._compose(overrides, RunMode.MULTIRUN)
            load = self._loader.load_sweep_config
            return [Job(tuple(job), resolved(load(self.config, job))) for job in self._expand()]

    def launch(self, jobs: Sequence[Job], task: Callable[[DictConfig], T]) -> list[T]:
        """Run a sweep's jobs through the configured launcher."""
        context = HydraContext(self._loader, _Callbacks(self.config))  # type: ignore[arg-type]
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=task, config=self.config
        )
        # Launchers reconfigure logging for the whole process.
        handlers = logging.root.handlers[:]
        try:
            results = launcher.launch([list(job.overrides) for job in jobs], initial_job_idx=0)
        finally:
            logging.root.handlers[:] = handlers
        return [result.return_value for result in results]

    def _start_hydra(self) -> None:
        flags = self._flags
        _ConfigDir.folder = Path(flags.config_dir).resolve() if flags.config_dir else None
        require(
            _ConfigDir.folder is None or _ConfigDir.folder.is_dir(),
            f"--config-dir {flags.config_dir} is not a folder.",
        )
        Plugins.instance().register(_ConfigDir)
        GlobalHydra.instance().clear()
        primary = Path(flags.config_path).resolve() if flags.config_path else config_folder()
        hydra.initialize_config_dir(str(primary), job_name="deferkit", version_base="1.3")
        self._loader = GlobalHydra.instance().config_loader()

    def _compose(self, overrides: list[str], mode: RunMode, validate: bool = True) -> DictConfig:
        if mode == RunMode.MULTIRUN:
            overrides = [self._first_choice(override) for override in self._parsed(overrides)]
        return self._loader.load_configuration(
            self._name, overrides, mode, validate_sweep_overrides=validate
        )

    def _first_choice(self, override: Override) -> str:
        """Hydra would give a swept group its default, and refuse keys that the default lacks."""
        group = override.key_or_group
        sets_hydra = override.is_hydra_override() or group in ("experiment", "cluster")
        is_group = bool(self._loader.get_group_options(group))
        if is_group and override.is_discrete_sweep() and not sets_hydra:
            for choice in override.sweep_string_iterator():
                return f"{override.get_key_element()}={choice}"
        return str(override.input_line)

    def _parsed(self, overrides: list[str]) -> list[Override]:
        return OverridesParser.create(self._loader).parse_overrides(overrides)

    def _expand(self) -> list[list[str]]:
        sweeper = self.config.hydra.sweeper
        require(
            sweeper._target_.endswith(".BasicSweeper"),
            "deferkit plans a sweep before it starts, so it takes only Hydra's basic sweeper. "
            "Remove the hydra/sweeper override.",
        )
        arguments = [f"{key}={value}" for key, value in (sweeper.params or {}).items()]
        overrides = self._parsed([*arguments, *self._flags.overrides])
        axes = {o.get_key_element(): _values(o) for o in overrides if not o.is_hydra_override()}
        return [
            [f"{key}={value}" for key, value in zip(axes, values, strict=True)]
            for values in itertools.product(*axes.values())
        ]


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    require(override.is_discrete_sweep(), f"{override.input_line} is no list of values. Give one.")
    return [*map(str, override.sweep_string_iterator())]


def _parser(name: str) -> argparse.ArgumentParser:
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


class _ConfigDir(SearchPathPlugin):
    """How --config-dir reaches Hydra."""

    folder: ClassVar[Path | None] = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder is not None:
            search_path.append("command-line", f"file://{self.folder}")


class _Callbacks:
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
def _clear_messages() -> Iterator[None]:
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
        return f"Unknown key {key}. Add --help to the command to see the keys and their values."
    if "Ambiguous value for argument" in message:
        given = message.split("'")[1]
        return f"{given} holds several values. Add -m to sweep over them, or put a list in [ ]."
    if "mismatched input" in message or "Exception" in message or "no viable" in message:
        first_line = message.splitlines()[0]
        return (
            f"Cannot read an override ({first_line}). Write KEY=VALUE, and quote a value that "
            "holds brackets, commas or accents twice: \"KEY='VALUE'\"."
        )
    return message.split("Config search path:")[0].strip()
