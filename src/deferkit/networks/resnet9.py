"""A nine-layer residual network, sized for small images on a GPU."""

from dataclasses import dataclass

from torch import Tensor, nn

from deferkit.core.errors import require
from deferkit.core.task import Task
from deferkit.networks.base import Architecture, require_images


class _Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


@dataclass(frozen=True, kw_only=True)
class ResNet9(Architecture):
    """A nine-layer residual network, for images of 16×16 or more.

    Args:
        width: The channels of the first convolution. The last has eight times as many.
    """

    width: int = 64

    def __post_init__(self) -> None:
        require(self.width >= 1, "resnet9's width must be 1 or more.")

    def body(self, task: Task) -> tuple[nn.Module, int]:
        # Below 16 pixels the last maps are 1×1, and batch normalisation fails on a lone case.
        require_images(task, 16, "resnet9")
        first, second, third, last = (self.width * factor for factor in (1, 2, 4, 8))
        layers = nn.Sequential(
            _block(task.input_shape[0], first),
            _block(first, second, pool=True),
            _Residual(_block(second, second), _block(second, second)),
            _block(second, third, pool=True),
            _block(third, last, pool=True),
            _Residual(_block(last, last), _block(last, last)),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        return layers, last


def _block(inputs: int, outputs: int, *, pool: bool = False) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.MaxPool2d(2) if pool else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )
