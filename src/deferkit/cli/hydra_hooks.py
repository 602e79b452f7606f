"""What `hydra.main` would set up, made of Hydra's public parts."""

import argparse
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import DictConfig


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


class ConfigDir(SearchPathPlugin):
    """How --config-dir reaches Hydra."""

    folder: ClassVar[Path | None] = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.folder is not None:
            search_path.append("command-line", f"file://{self.folder}")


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
