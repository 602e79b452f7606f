"""Fully connected networks, for any input."""

import math
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

from deferkit.core.errors import require
from deferkit.core.task import Task
from deferkit.networks.base import Architecture


@dataclass(frozen=True, kw_only=True)
class Linear(Architecture):
    """One linear layer on the flattened inputs."""

    def body(self, task: Task) -> tuple[nn.Module, int]:
        return nn.Flatten(), math.prod(task.input_shape)


@dataclass(frozen=True, kw_only=True)
class MLP(Architecture):
    """Hidden layers with ReLU, on the flattened inputs.

    Args:
        width: The units in each hidden layer.
        depth: The number of hidden layers.
    """

    width: int = 64
    depth: int = 1

    activation: ClassVar[type[nn.Module]] = nn.ReLU

    def __post_init__(self) -> None:
        require(min(self.width, self.depth) >= 1, "An mlp's width and depth must be 1 or more.")

    def body(self, task: Task) -> tuple[nn.Module, int]:
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs in [math.prod(task.input_shape)] + [self.width] * (self.depth - 1):
            layers += [nn.Linear(inputs, self.width), self.activation()]
        return nn.Sequential(*layers), self.width


@dataclass(frozen=True, kw_only=True)
class TanhMLP(MLP):
    """An `MLP` for very few units. A ReLU can die in training, and then there are none to spare."""

    activation: ClassVar[type[nn.Module]] = nn.Tanh
