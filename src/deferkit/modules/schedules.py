"""Learning-rate schedules that go by the epoch, so they hold when the training set grows."""

import math
from abc import abstractmethod
from dataclasses import dataclass

from deferkit.core.components import Component
from deferkit.core.errors import require


@dataclass(frozen=True, kw_only=True)
class Schedule(Component):
    """A choice of the `scheduler` group that can follow a warm-up.

    It is stepped after each batch.
    """

    @abstractmethod
    def factor(self, progress: float, epochs: float) -> float:
        """What multiplies the learning rate when this fraction of so many epochs has passed."""


@dataclass(frozen=True, kw_only=True)
class Cosine(Schedule):
    """Half a cosine wave, down to zero at the end of the stage."""

    def factor(self, progress: float, epochs: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True, kw_only=True)
class Constant(Schedule):
    """The same rate throughout."""

    def factor(self, progress: float, epochs: float) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True)
class Step(Schedule):
    """The rate falls by a factor at even intervals.

    Args:
        step_size: The epochs between falls. None is a third of the stage.
        gamma: The factor.
    """

    step_size: int | None = None
    gamma: float = 0.1

    def __post_init__(self) -> None:
        require(
            self.step_size is None or self.step_size >= 1, "scheduler.step_size must be 1 or more."
        )
        require(self.gamma > 0, "scheduler.gamma must be above 0.")

    def factor(self, progress: float, epochs: float) -> float:
        # Rounding must not put a fall one step late.
        return self.gamma ** math.floor(progress * epochs / (self.step_size or epochs / 3) + 1e-9)
