"""Wide residual networks (Zagoruyko and Komodakis, 2016)."""

from dataclasses import dataclass

from torch import Tensor, nn

from deferkit.core.errors import require
from deferkit.core.task import Task
from deferkit.networks.base import Architecture, require_images


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = _activation(inputs)
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, 3, stride),
            _activation(outputs),
            _convolution(outputs, outputs, 3),
        )
        self.project = None if inputs == outputs else _convolution(inputs, outputs, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.activate(maps)
        shortcut = maps if self.project is None else self.project(activated)
        return shortcut + self.residual(activated)


@dataclass(frozen=True, kw_only=True)
class WideResNet(Architecture):
    """WRN-depth-width, with pre-activation blocks and no dropout, for images of 8×8 or more.

    Args:
        depth: 6n + 4, for n blocks in each of the three groups.
        width: The groups have 16, 32 and 64 times this many channels.
    """

    depth: int = 28
    width: int = 4

    def __post_init__(self) -> None:
        require(
            self.depth >= 10 and self.depth % 6 == 4,
            f"A wideresnet's depth is 6n + 4, such as 10, 16, 22, 28 or 40, and not {self.depth}.",
        )
        require(self.width >= 1, "A wideresnet's width must be 1 or more.")

    def body(self, task: Task) -> tuple[nn.Module, int]:
        require_images(task, 8, "wideresnet")
        channels = 16
        layers: list[nn.Module] = [_convolution(task.input_shape[0], channels, 3)]
        for narrow, first_stride in ((16, 1), (32, 2), (64, 2)):
            for block in range((self.depth - 4) // 6):
                layers.append(_Block(channels, narrow * self.width, 1 if block else first_stride))
                channels = narrow * self.width
        layers += [_activation(channels), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        return nn.Sequential(*layers), channels


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight)
    return layer
