"""The convolutional networks of Charusaie et al. (2022), appendix I."""

from dataclasses import dataclass

from torch import nn

from deferkit.core.errors import require
from deferkit.core.task import Task
from deferkit.networks.base import Architecture, require_images


@dataclass(frozen=True, kw_only=True)
class PaperCNN(Architecture):
    """Two 5×5 convolutions with pooling, then two hidden layers, for images of 16×16 or more.

    Args:
        channels: Of each convolution.
        hidden: The widths of the hidden layers.
    """

    channels: int = 20
    hidden: tuple[int, int] = (100, 50)

    def __post_init__(self) -> None:
        require(min(self.channels, *self.hidden) >= 1, "A cnn's sizes must be 1 or more.")

    def body(self, task: Task) -> tuple[nn.Module, int]:
        require_images(task, 16, f"cnn-{self.channels}")
        colours, *sides = task.input_shape
        height, width = (((side - 4) // 2 - 4) // 2 for side in sides)
        # Pooling before ReLU gives the same function for a quarter of the work.
        layers = nn.Sequential(
            nn.Conv2d(colours, self.channels, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(self.channels, self.channels, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(self.channels * height * width, self.hidden[0]),
            nn.ReLU(),
            nn.Linear(*self.hidden),
            nn.ReLU(),
        )
        return layers, self.hidden[1]
