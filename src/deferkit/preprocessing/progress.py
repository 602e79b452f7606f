"""Batches of slow work, with a progress bar for a person, or a line now and then for a log."""

import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import track

from deferkit.core.errors import log

_FEW_BATCHES = 4
_SECONDS_BETWEEN_LOG_LINES = 30.0


def batches(count: int, size: int, title: str) -> Iterator[slice]:
    starts = range(0, count, size)
    console = Console(stderr=True)
    quiet = len(starts) <= _FEW_BATCHES or not console.is_terminal
    shown = time.monotonic()
    for start in track(starts, title, console=console, transient=True, disable=quiet):
        if quiet and time.monotonic() - shown >= _SECONDS_BETWEEN_LOG_LINES:
            log.info(f"{title}: {start:,} of {count:,}")
            shown = time.monotonic()
        yield slice(start, start + size)
