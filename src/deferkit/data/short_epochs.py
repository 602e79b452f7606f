"""Keeping a Trainer's batch limits workable in an epoch that serves only the answered cases."""

import math
from typing import Any
from weakref import WeakKeyDictionary

_given_intervals: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def fewest_batches(trainer: Any) -> int:
    """How many an epoch needs for a fractional `limit_train_batches` to leave one, or else 0."""
    limit = trainer.limit_train_batches
    return math.floor(1 / limit) + 1 if 0 < limit < 1 else 0


def served_batches(trainer: Any, batches: int) -> int:
    """How many of an epoch's batches `limit_train_batches` leaves."""
    limit = trainer.limit_train_batches
    return min(batches, limit) if isinstance(limit, int) else max(1, int(batches * limit))


def validate_within(trainer: Any, batches: int) -> None:
    """An epoch that is shorter than `val_check_interval` is validated at its end."""
    given = _given_intervals.setdefault(trainer, trainer.val_check_interval)
    if isinstance(given, int) and trainer.check_val_every_n_epoch is not None:
        trainer.val_check_interval = max(1, min(given, served_batches(trainer, batches)))
