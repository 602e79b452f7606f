"""What the ranks of a distributed run say to each other. With one process, each is trivial."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch.distributed as dist

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if _active() else 0


def world_size() -> int:
    return dist.get_world_size() if _active() else 1


def gather(value: T) -> list[T]:
    """Every rank's value, in rank order, on every rank."""
    if not _active():
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


def from_first_rank(action: Callable[[], T]) -> T:
    """Run the action on rank 0 alone. Every rank gets its result, or raises its error."""
    if not _active():
        return action()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = action()
        except Exception as error:
            outcome[1] = error
    result, failure = outcome
    dist.broadcast_object_list(outcome, src=0)
    if rank() != 0:
        result, failure = outcome
    if failure is not None:
        raise failure
    return result


def on_first_rank(action: Callable[[], T]) -> T | None:
    """`from_first_rank` for a result that stays there. The other ranks get None."""
    kept: list[T] = []
    from_first_rank(lambda: kept.append(action()))
    return kept[0] if kept else None


def _active() -> bool:
    return dist.is_available() and dist.is_initialized()
