"""The global generators that transforms and dropout draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_globals(seed: int, device: torch.device | None = None) -> None:
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    if device is not None and device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


@contextmanager
def own_random_state(device: torch.device | None = None) -> Iterator[None]:
    """The caller's generators are as they were afterwards, whatever happens in the block."""
    before = np.random.get_state(), random.getstate()
    devices = [] if device is None or device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
            yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])
