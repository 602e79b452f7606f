"""One wandb run for each job. Nothing that goes wrong in wandb stops the training."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from deferkit.core.hashing import digest
from deferkit.core.records import Record
from deferkit.training.loggers.base import LoggedRun, Logger, Tracker, summary_of
from deferkit.training.loggers.csv_file import CsvTracker
from deferkit.training.progress import tell


@dataclass(frozen=True, kw_only=True)
class WandbLogger(Logger):
    """With `mode=auto` it logs online, or offline if there is no key or the server is down."""

    project: str = "deferkit"
    entity: str | None = None
    group: str | None = None
    tags: tuple[str, ...] = ()
    mode: Literal["auto", "offline"] = "auto"
    patience_seconds: float = 30

    def open(self, run: LoggedRun, sweep: str | None) -> Tracker:
        return _WandbTracker(self, run, sweep)


class _WandbTracker(CsvTracker):
    def __init__(self, logger: WandbLogger, run: LoggedRun, sweep: str | None) -> None:
        super().__init__(run.folder)
        self._run: Any = None
        self._broken = False
        self._stages: set[str] = set()
        self._attempt(lambda: self._start(logger, run, sweep))

    def epoch(self, stage: str, figures: dict[str, float]) -> None:
        super().epoch(stage, figures)
        self._attempt(lambda: self._log(stage, "epoch", figures))

    def finish(self, record: Record | None) -> None:
        super().finish(record)
        if record is not None:
            self._attempt(lambda: self._summarise(record))
        if self._run is not None:
            self._broken = False
            failed = record is None or record["status"] == "failed"
            self._attempt(lambda: self._run.finish(exit_code=int(failed)))

    def _attempt(self, action: Callable[[], object]) -> None:
        if self._broken:
            return
        try:
            action()
        except Exception as error:
            self._broken = True
            tell(f"warning: wandb failed ({error}). The run goes on, and logs to metrics.csv.")

    def _start(self, logger: WandbLogger, run: LoggedRun, sweep: str | None) -> None:
        import wandb

        def start(mode: Literal["online", "offline", "disabled"]) -> Any:
            return wandb.init(
                project=logger.project,
                entity=logger.entity,
                group=logger.group or sweep,
                tags=list(logger.tags) or None,
                name=run.folder.name,
                id=_stable_id(run.folder),
                resume="allow" if mode == "online" else None,
                config=run.config,
                dir=run.folder,
                mode=mode,
                reinit="create_new",
                settings=wandb.Settings(
                    init_timeout=logger.patience_seconds,
                    finish_timeout=4 * logger.patience_seconds,
                    console="off",
                    silent=True,
                ),
            )

        asked = os.environ.get("WANDB_MODE", "online")
        reason = "as asked"
        if logger.mode == "auto" and asked == "online":
            try:
                if not _has_key():
                    raise LookupError("no API key was found")
                self._run = start("online")
                tell(f"wandb: {self._run.url}")
                return
            except Exception as error:
                reason = str(error).splitlines()[0]
                # A start that failed still holds the run's id.
                wandb.teardown()
        self._run = start("disabled" if asked == "disabled" else "offline")
        tell(
            f"wandb: logging offline ({reason}). To upload: wandb login, then "
            f"wandb sync {run.folder}/wandb/offline-run-*"
        )

    def _log(self, section: str, axis: str, figures: dict[str, Any]) -> None:
        # wandb's own step only grows, and every stage counts from 1.
        if section not in self._stages:
            self._stages.add(section)
            self._run.define_metric(f"{section}/{axis}", hidden=True)
            self._run.define_metric(f"{section}/*", step_metric=f"{section}/{axis}")
        self._run.log({f"{section}/{name}": value for name, value in figures.items()})

    def _summarise(self, record: Record) -> None:
        import wandb

        for entry in record.get("rounds", []):
            self._log("rounds", "answers_used", {k: v for k, v in entry.items() if v is not None})
        sections: dict[str, Any] = dict(record)
        for name in ("rounds", "coverage_curve"):
            if rows := sections.get(name):
                cells = [list(row.values()) for row in rows]
                self._run.log({f"tables/{name}": wandb.Table(columns=list(rows[0]), data=cells)})
        self._run.summary.update(summary_of(record))


def _stable_id(folder: Path) -> str:
    """The same after a requeue, and different for the same config in another output folder."""
    return digest(str(folder))[:16]


def _has_key() -> bool:
    from requests.utils import get_netrc_auth

    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    return get_netrc_auth(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")) is not None
