"""The generators that transforms and dropout draw from: the global ones, and a Dataset's own."""

import gc
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

_GENERATORS = np.random.Generator, np.random.RandomState, random.Random, torch.Generator
# A longer list or dict holds cases, and not transforms.
_DEEPEST, _MOST_PARTS = 12, 64


def seed_globals(seed: int, device: torch.device | None = None) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def own_random_state(device: torch.device | None = None, own: Sequence[Any] = ()) -> Iterator[None]:
    """The caller's generators are as they were afterwards, whatever happens in the block."""
    devices = [] if device is None or device.type == "cpu" else [device]
    kind = devices[0].type if devices else "cuda"
    with torch.random.fork_rng(devices, device_type=kind), ExitStack() as undo:
        for generator in (np.random, random, *own):
            undo.callback(_restorer(generator))
        yield


def generators_in(dataset: Any) -> tuple[Any, ...]:
    """Those that a Dataset or its transforms hold, or that their code names."""
    seen: dict[int, Any] = {}
    level = [dataset]
    for _ in range(_DEEPEST):
        new = {id(each): each for each in level if id(each) not in seen}
        seen |= new
        level = [part for each in new.values() for part in islice(_parts(each), _MOST_PARTS)]
    found = (each for each in seen.values() if isinstance(each, _GENERATORS))
    return tuple(each for each in found if not isinstance(each, random.SystemRandom))


def seed_generator(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        getattr(generator, "manual_seed", generator.seed)(seed % 2**32)


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, FunctionType):
        named = map(value.__globals__.get, value.__code__.co_names)
        return [*gc.get_referents(*value.__closure__ or ()), *named]
    if isinstance(value, type | ModuleType) or not hasattr(value, "__dict__"):
        return ()
    methods = (getattr(type(value), name, None) for name in ("__getitem__", "__call__"))
    return [*methods, *vars(value).values()]


def _restorer(generator: Any) -> Callable[[], Any]:
    """A function that puts the generator back in its present state."""
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())
