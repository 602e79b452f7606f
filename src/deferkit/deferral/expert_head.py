"""The label-aware expert model: a(x, y), the chance of a right answer given case and label."""

from typing import ClassVar

import torch
from torch import Tensor

from deferkit.deferral.curves import Bumps
from deferkit.deferral.fitted_buffers import FittedBuffers
from deferkit.formulas import expert
from deferkit.formulas.beliefs import Beliefs, Summary

# The work grows with the cube of the weights. Beyond this, the embedding speaks for the class.
_MOST_CLASSES = 200


def design(summary: Summary, labels: Tensor) -> Tensor:
    """The features of (x, y): a constant, y, how likely the classifier finds y, and x."""
    probabilities, components = summary
    ease = expert.ease_of(probabilities.gather(1, labels[:, None]))
    label = labels[:, None] == torch.arange(
        label_weights(probabilities.shape[1]), device=labels.device
    )
    label = label.to(ease.dtype)
    return torch.cat([torch.ones_like(ease), label, ease, components], dim=1)


def label_weights(classes: int) -> int:
    return classes if classes <= _MOST_CLASSES else 0


class ExpertHead(FittedBuffers):
    """A Gaussian posterior over each expert's probit weights on the features of `design`.

    `lapse` is the chance of a slip either way, however far a case lies from the boundary.
    `guess` is the further chance of a right answer where the expert does not know.
    A curved model also has weights on `bumps`, which come last.
    """

    mean: Tensor  # (E, D)
    covariance: Tensor  # (E, D, D)
    lapse: Tensor
    guess: Tensor

    required: ClassVar[tuple[str, ...]] = ("mean", "covariance", "lapse")

    def __init__(
        self,
        mean: Tensor,
        covariance: Tensor,
        lapse: float = 0.0,
        guess: float = 0.0,
        bumps: Bumps | None = None,
    ) -> None:
        super().__init__()
        self.bumps = bumps or Bumps()
        self.register_buffer("mean", mean)
        self.register_buffer("covariance", covariance)
        self.register_buffer("lapse", mean.new_tensor(lapse))
        self.register_buffer("guess", mean.new_tensor(guess))

    def expanded(self, features: Tensor) -> Tensor:
        """`design`'s features with the bumps added, unless they are there already."""
        return features if features.shape[1] == self.mean.shape[1] else self.bumps(features)

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of each expert's score, both (N, E)."""
        features = self.expanded(features)
        variance = ((features @ self.covariance) * features).sum(dim=2).T
        return features @ self.mean.T, variance.clamp(min=0)

    def moments_by_label(self, summary: Summary) -> tuple[Tensor, Tensor]:
        """`moments` for every label, (N, E, K)."""
        return expert.moments_by_label(self, summary)

    def forward(self, summary: Summary) -> Beliefs:
        return expert.label_aware_beliefs(self, summary)

    def chance_right(self, mean: Tensor, variance: Tensor) -> Tensor:
        return expert.chance_right(self, mean, variance)

    @property
    def span(self) -> Tensor:
        return expert.span_of(self)
