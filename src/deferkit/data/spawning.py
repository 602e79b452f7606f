"""Bringing state back from the processes that `ddp_spawn` and `ddp_fork` start.

Lightning returns only weights and metrics, and runs no hook in the parent process.
"""

import os
import tempfile
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from pytorch_lightning import Trainer

_ORIGINALS: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()


class ReturnsState:
    """An object with a `state_dict`, whose copy in a child process can find the original."""

    def _register(self) -> None:
        self._original = os.getpid(), id(self)
        _ORIGINALS[self._original] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._original[0] == os.getpid():
            self._register()


def return_to_parent(trainer: Trainer, *objects: Any) -> None:
    """When this fit ends, the originals of these objects load their state."""
    launcher: Any = trainer.strategy.launcher
    if results := getattr(launcher, "get_extra_results", None):
        launcher.get_extra_results = lambda *args: results(*args) | {"deferkit": _Parcel(objects)}


class _Parcel:
    """Unpickling it in the parent delivers the states. They travel in a file, since the parent
    reads Lightning's pipe only after the child has exited, and a full pipe would block for ever.
    """

    def __init__(self, objects: tuple[Any, ...]) -> None:
        handle, self._path = tempfile.mkstemp(prefix="deferkit-")
        with os.fdopen(handle, "wb") as file:
            torch.save({each._original: each.state_dict() for each in objects}, file)

    def __reduce__(self) -> tuple[Any, ...]:
        return _deliver, (self._path,)


def _deliver(path: str) -> None:
    for key, state in torch.load(path, weights_only=True).items():
        if key in _ORIGINALS:
            _ORIGINALS[key].load_state_dict(state)
    Path(path).unlink()
