"""Ends a rank when another has failed or died, even if it is stuck waiting for that one.

NCCL does not notice a lost peer, and no launcher stops the ranks on every node. So each rank has a
thread that exchanges its state with the others over gloo, which does notice.
"""

import os
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist

LOST_CONTACT = (
    "Another rank has died or was stopped; its own output may say why. Run the same command to go "
    "on from the last checkpoint."
)
_SECONDS_BETWEEN_BEATS = 1.0
# Time to end in the ordinary way, with the logs closed.
_SECONDS_OF_GRACE = 8.0
# A machine that vanishes closes no connection.
_SILENCE = timedelta(minutes=10)
_RUNNING, _DONE = None, ""


class Watchdog:
    """Every rank makes one, and calls `finish` at the end."""

    def __init__(self, on_lost: Callable[[str], object] | None = None) -> None:
        self._group: Any = dist.new_group(backend="gloo", timeout=_SILENCE)
        self._rank, self._ranks, self._on_lost = dist.get_rank(), dist.get_world_size(), on_lost
        self._state: str | None = _RUNNING
        self._failure: str | None = None
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def fail(self, message: str) -> None:
        is_own = self._rank and message != LOST_CONTACT
        self._state = f"rank {self._rank}: {message}" if is_own else message
        self._changed.set()

    def finish(self) -> bool:
        """Waits until every rank has finished or one has failed. Returns whether all went well."""
        self._state = self._state or _DONE
        self._changed.set()
        self._thread.join()
        self._group = None  # or its threads would outlive `destroy_process_group`
        return self._failure is None

    def give_up(self) -> None:
        """End this process now."""
        message = self._failure or LOST_CONTACT
        try:
            print(f"error: {message}", file=sys.stderr, flush=True)
            if self._on_lost is not None:
                self._on_lost(message)
        finally:
            os._exit(1)

    def _watch(self) -> None:
        states: list[str | None] = [_RUNNING] * self._ranks
        while _RUNNING in states and not any(states):
            self._changed.wait(_SECONDS_BETWEEN_BEATS)
            try:
                dist.all_gather_object(states, self._state, group=self._group)
            except RuntimeError:
                states = [self._state or LOST_CONTACT]
        if failures := [state for state in states if state]:
            self._failure = min(failures, key=lambda message: message == LOST_CONTACT)
            timer = threading.Timer(_SECONDS_OF_GRACE, self.give_up)
            timer.daemon = True
            timer.start()
