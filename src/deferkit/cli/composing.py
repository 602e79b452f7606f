"""Hydra's composition, sweeps and launchers, driven one step at a time.

`hydra.main` composes and launches in one go. Separating the two lets a command check every job
before any starts, and launch only those that still have work to do.
"""

import itertools
import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from deferkit.cli.hydra_hooks import JobCallbacks, SearchPath, clear_messages, flag_parser
from deferkit.cli.quoting import as_overrides, as_typed
from deferkit.core.components import config_folder
from deferkit.core.errors import require

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    overrides: tuple[str, ...]
    config: dict[str, Any]
    number: int

    @property
    def given(self) -> set[str]:
        """The keys that the command line sets."""
        return {text.partition("=")[0].lstrip("+") for text in self.overrides}


def resolved(config: DictConfig) -> dict[str, Any]:
    """A job's config as plain values, without Hydra's own section."""
    values = {}
    for key in (str(key) for key in config if key != "hydra"):
        value = config[key]
        if OmegaConf.is_config(value):
            value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
        values[key] = value
    return values


class HydraCommand:
    """One command line of a Hydra app whose primary config is `conf/<name>.yaml`."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        parser = flag_parser(name)
        arguments = [each for argument in arguments for each in as_overrides(argument)]
        self._flags = parser.parse_intermixed_args(arguments)
        self._name = self._flags.config_name or name
        typed = {text: as_typed(text, self._flags.multirun) for text in self._flags.overrides}
        self._flags.overrides = [typed[text] for text in self._flags.overrides]
        self._arguments = [typed.get(text, text) for text in arguments]
        self._program = parser.prog
        self._loaded = cache(self._load)

    def answered_by_hydra(self) -> bool:
        """Let Hydra answer --help, --cfg or --info. Returns whether one of them was given."""
        flags = self._flags
        if not (flags.help or flags.cfg or flags.info or flags.for_hydra):
            return False
        if flags.help or flags.cfg:
            # Hydra would answer a mistaken override with a traceback and status 1.
            _ = self.config
        GlobalHydra.instance().clear()
        SearchPath.provide("command-line", None)
        app = hydra.main(str(config_folder()), self._name, version_base="1.3")(lambda config: None)
        original, sys.argv = sys.argv, [self._program, *self._arguments]
        try:
            app()
        finally:
            sys.argv = original
        return True

    @cached_property
    def config(self) -> DictConfig:
        """That of the whole command, with Hydra's own section."""
        with clear_messages():
            self._start_hydra()
            parsed = self._parsed(self._flags.overrides)
            swept = {each.key_or_group for each in parsed if each.is_sweep_override()}
            # The first choice of a swept group may lack a key that another choice has.
            kept = [o for o in parsed if _group_and_key(str(o.input_line))[0] not in swept]
            return self._load(*map(self._first_choice, kept))

    @property
    def is_sweep(self) -> bool:
        return self.config.hydra.mode == RunMode.MULTIRUN or self._flags.multirun

    def is_search(self) -> bool:
        """Whether a sweeper such as Optuna's picks each job from the results of those before."""
        return self.is_sweep and not self.config.hydra.sweeper._target_.endswith(".BasicSweeper")

    def jobs(self) -> list[Job]:
        """Compose every job that the command line asks for."""
        require(
            not self.is_search(),
            f"{self._program} takes only Hydra's basic sweeper. Remove the hydra/sweeper override.",
        )
        with clear_messages():
            if self.is_sweep:
                jobs = self._without_others_keys(self._expand())
                return [_job(job, self._sweep_job(job), n) for n, job in enumerate(jobs)]
            for each in self._parsed(self._flags.overrides):
                require(
                    not each.is_sweep_override(),
                    f"{each.input_line} holds several values. Add -m to sweep over them, or put a "
                    "list in [ ].",
                )
            return [_job(self._flags.overrides, self.config, None)]

    def launch(self, jobs: Sequence[Job], task: Callable[[DictConfig], T]) -> list[T]:
        """Run a sweep's jobs through the configured launcher."""
        numbered = partial(_under_planned_number, task, tuple(job.number for job in jobs))
        with self._launching(numbered) as arguments:
            launcher = Plugins.instance().instantiate_launcher(**arguments)
            results = launcher.launch([list(job.overrides) for job in jobs], initial_job_idx=0)
        return [result.return_value for result in results]

    def search(self, task: Callable[[DictConfig], Any]) -> None:
        """Hand the task to the configured sweeper."""
        overrides = [o for o in self._parsed(self._flags.overrides) if not o.is_hydra_override()]
        with clear_messages(), self._launching(task) as arguments:
            sweeper = Plugins.instance().instantiate_sweeper(**arguments)
            sweeper.sweep([str(override.input_line) for override in overrides])

    @contextmanager
    def _launching(self, task: Callable[[DictConfig], Any]) -> Iterator[dict[str, Any]]:
        context = HydraContext(self._loader, JobCallbacks(self.config))  # type: ignore[arg-type]
        # Launchers reconfigure logging for the whole process.
        handlers = logging.root.handlers[:]
        HydraConfig.instance().set_config(self.config)
        try:
            yield {"hydra_context": context, "task_function": task, "config": self.config}
        finally:
            logging.root.handlers[:] = handlers

    def _start_hydra(self) -> None:
        flags = self._flags
        folder = Path(flags.config_dir).resolve() if flags.config_dir else None
        require(not folder or folder.is_dir(), f"--config-dir {flags.config_dir} is not a folder.")
        SearchPath.provide("command-line", folder)
        GlobalHydra.instance().clear()
        primary = Path(flags.config_path).resolve() if flags.config_path else config_folder()
        hydra.initialize_config_dir(str(primary), job_name="deferkit", version_base="1.3")
        self._loader = GlobalHydra.instance().config_loader()

    def _load(self, *overrides: str) -> DictConfig:
        """Hydra leaves out any override that holds several values."""
        return self._loader.load_configuration(self._name, [*overrides], RunMode.MULTIRUN)

    def _sweep_job(self, overrides: list[str]) -> DictConfig:
        of_hydra: Any = OmegaConf.to_container(self.config.hydra.overrides.hydra)
        config = self._compose([*of_hydra, *overrides])
        # All jobs get one value of `${now:…}`, as they will from the launcher.
        OmegaConf.copy_cache(self.config, config)
        return config

    def _compose(self, overrides: list[str]) -> DictConfig:
        """Hydra takes a tenth of a second, so jobs that differ only in values share its work."""
        parsed = self._parsed(overrides)
        # What is left to Hydra must keep its place among the changes to the same key.
        kept = {_root(each) for each in parsed if not _is_plain(each)}
        values = [o for o in parsed if _root(o) not in kept and not self._is_group(o)]
        config = deepcopy(self._loaded(*(str(o.input_line) for o in parsed if o not in values)))
        if not _reads_hydra(config):
            # A wrong key gets Hydra's own error below.
            with suppress(OmegaConfBaseException):
                for each in values:
                    OmegaConf.update(config, each.key_or_group, each.value())
                return config
        return self._load(*overrides)

    def _is_group(self, override: Override) -> bool:
        return bool(self._loader.get_group_options(override.key_or_group))

    def _without_others_keys(self, jobs: list[list[str]]) -> list[list[str]]:
        """A key that only some choices of a swept group have is left out of the others' jobs."""
        texts = {*itertools.chain(*jobs)}
        lacking: dict[tuple[str, str], set[str]] = defaultdict(set)
        for group, key in {*map(_group_and_key, texts)}:
            choices = {text for text in texts if text.startswith(f"{group}=")}
            if len(choices) > 1:
                having = {c for c in choices if key in self._sweep_job([c]).get(group, ())}
                lacking[group, key] = choices - having if having else set()
        return [
            [text for text in job if lacking[_group_and_key(text)].isdisjoint(job)] for job in jobs
        ]

    def _first_choice(self, override: Override) -> str:
        """Hydra would give a swept group its default, and refuse keys that the default lacks."""
        sets_hydra = override.is_hydra_override() or _root(override) in ("experiment", "cluster")
        if override.is_discrete_sweep() and not sets_hydra and self._is_group(override):
            for choice in override.sweep_string_iterator():
                return f"{override.get_key_element()}={choice}"
        return str(override.input_line)

    def _parsed(self, overrides: list[str]) -> list[Override]:
        return OverridesParser.create(self._loader).parse_overrides(overrides)

    def _expand(self) -> list[list[str]]:
        params = self.config.hydra.sweeper.params or {}
        typed = self._axes(self._flags.overrides)
        axes = self._axes([f"{k}={v}" for k, v in params.items() if " if " not in k]) | typed
        jobs = [dict(zip(axes, each, strict=True)) for each in itertools.product(*axes.values())]
        for name in (name for name in params if " if " in name):
            key, _, condition = name.partition(" if ")
            other, _, wanted = condition.partition("=")
            require(
                wanted and other in axes,
                f"The sweep's '{name}' must read KEY if OTHER=VALUE, where it sweeps OTHER too.",
            )
            if key not in typed:
                changes = [{key: v} for v in self._axes([f"{key}={params[name]}"])[key]]
                jobs = [j | c for j in jobs for c in (changes if j[other] == wanted else [{}])]
        distinct = dict.fromkeys(tuple(f"{k}={v}" for k, v in job.items()) for job in jobs)
        return [*map(list, distinct)]

    def _axes(self, overrides: list[str]) -> dict[str, list[str]]:
        parsed = self._parsed(overrides)
        return {o.get_key_element(): _values(o) for o in parsed if not o.is_hydra_override()}


def _job(overrides: Sequence[str], config: DictConfig, number: int | None) -> Job:
    """Resolved as a launcher will resolve it, `${hydra:…}` too. Only a sweep gives a `number`."""
    own = config.hydra
    # Hydra copies its whole config at each step, which a large sweep should not wait for in vain.
    if _reads_hydra(config):
        with read_write(own.job):
            own.job.num, own.job.id = number or 0, str(number or 0)
        HydraConfig.instance().set_config(config)
        place = [own.run.dir] if number is None else [own.sweep.dir, own.sweep.subdir]
        with read_write(own.runtime):
            own.runtime.output_dir = str(Path(*map(str, place)).absolute())
        HydraConfig.instance().set_config(config)
    return Job(tuple(overrides), resolved(config), number or 0)


def _reads_hydra(config: DictConfig) -> bool:
    keys = [str(key) for key in config if key != "hydra"]
    return "${hydra" in str(OmegaConf.to_container(OmegaConf.masked_copy(config, keys)))


def _root(override: Override) -> str:
    return override.key_or_group.partition(".")[0]


def _is_plain(override: Override) -> bool:
    """It changes an existing key, to something with no mapping or interpolation in it."""
    is_special = override.is_hydra_override() or override.package or "{" in str(override.value())
    return override.type == OverrideType.CHANGE and not is_special


def _group_and_key(override: str) -> tuple[str, str]:
    """`+method.module.lam=1` gives ("method", "module"), and a name with no dot ("", "")."""
    group, *inside = override.partition("=")[0].lstrip("+~").split(".")
    return (group, inside[0]) if inside else ("", "")


def _under_planned_number(
    task: Callable[[DictConfig], T], numbers: tuple[int, ...], config: DictConfig
) -> T:
    """A launcher counts only the jobs that it is given, and finished ones are left out."""
    job = HydraConfig.get().job
    with read_write(job):  # type: ignore[arg-type]
        job.num = numbers[job.num]
    return task(config)


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    require(override.is_discrete_sweep(), f"{override.input_line} is no list of values. Give one.")
    return [*map(str, override.sweep_string_iterator())]
