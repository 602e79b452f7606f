"""`metrics.csv` in the run's folder: a row for each stage, epoch and metric."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from deferkit.core.records import METRICS_FILE, Record
from deferkit.sheets.writing import write_csv
from deferkit.training.loggers.base import LoggedRun, Logger, Tracker

_SECONDS_BETWEEN_WRITES = 5


@dataclass(frozen=True, kw_only=True)
class CsvLogger(Logger):
    def open(self, run: LoggedRun, sweep: str | None) -> Tracker:
        return CsvTracker(run.folder)


class CsvTracker(Tracker):
    def __init__(self, folder: Path) -> None:
        self._path = folder / METRICS_FILE
        self._rows: list[tuple[str, float, str, float]] = []
        self._written = -math.inf

    def epoch(self, stage: str, figures: dict[str, float]) -> None:
        names = [name for name in figures if name != "epoch"]
        self._rows += [(stage, figures["epoch"], name, figures[name]) for name in names]
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self.flush()

    def finish(self, record: Record | None) -> None:
        self.flush()

    def flush(self) -> None:
        write_csv(self._path, ("stage", "epoch", "figure", "value"), self._rows)
        self._written = time.monotonic()
