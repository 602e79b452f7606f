"""Adapters that let a network, or an exported program, stand on a classifier that is no network."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from deferkit.core.errors import UserError, require
from deferkit.core.task import Task
from deferkit.formulas.arrays import Weights
from deferkit.formulas.trees import features_and_logits
from deferkit.networks.base import Architecture, Network
from deferkit.networks.buffers import Buffers, tensors_of


class _LastFeatures(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, features: Tensor) -> Tensor:
        return features[:, -self.count :]


@dataclass(frozen=True, kw_only=True)
class Given(Architecture):
    """A `PrecomputedClassifier` as an architecture, for the methods that train a rejector."""

    def body(self, task: Task) -> tuple[nn.Module, int]:
        require(
            task.given_logits,
            "model=given needs the existing classifier's output. Name its columns with "
            "data.probabilities=[…].",
        )
        return _LastFeatures(len(task.classes)), len(task.classes)

    def head(self, task: Task, width: int, outputs: int) -> nn.Module:
        return nn.Identity()

    def rejector(self, task: Task, seed: int = 0) -> Network:
        raise UserError("Only a classifier can be given. Choose rejector=mlp or rejector=linear.")


class Front(Buffers):
    """A `CompiledClassifier` that appends its log-probabilities to each flattened case."""

    def __init__(self, input_shape: Any, levels: Any, tensors: dict[str, Tensor]) -> None:
        super().__init__(**tensors)
        self.input_shape, self.levels = tuple(input_shape), tuple(levels)

    @classmethod
    def before(cls, input_shape: tuple[int, ...], classifier: Weights) -> Self:
        tensors = tensors_of(classifier)
        return cls(input_shape, tensors.pop("levels").tolist(), tensors)

    def content(self) -> dict[str, Any]:
        """The arguments that make it again."""
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        return {"input_shape": self.input_shape, "levels": self.levels, "tensors": tensors}

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat(features_and_logits(self, inputs.flatten(1).float()), dim=1)


def is_given(network: object) -> bool:
    """Whether it only reads out the last features."""
    if type(network) is not Network or network.standardise.has_statistics:
        return False
    return (type(network.body), type(network.head)) == (_LastFeatures, nn.Identity)
