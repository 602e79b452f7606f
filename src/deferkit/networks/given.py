"""A classifier that already exists: its log-probabilities are the last features of each case."""

from dataclasses import dataclass

from torch import Tensor, nn

from deferkit.core.errors import UserError, require
from deferkit.core.task import Task
from deferkit.networks.base import Architecture, Network


class _LastFeatures(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, features: Tensor) -> Tensor:
        return features[:, -self.count :]


@dataclass(frozen=True, kw_only=True)
class Given(Architecture):
    """A classifier that already exists: its log-probabilities are the last features of each case.

    Example:
        >>> network = Given().classifier(Task((3,), ("no", "yes"), given_logits=True))
        >>> network(Tensor([[7.0, -2.0, -0.125]])).tolist()
        [[-2.0, -0.125]]
    """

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


def is_given(network: object) -> bool:
    """Whether it only reads out the last features."""
    if type(network) is not Network or network.standardise.has_statistics:
        return False
    return (type(network.body), type(network.head)) == (_LastFeatures, nn.Identity)
