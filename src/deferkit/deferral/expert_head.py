"""The label-aware expert model: a(x, y), the chance of a right answer given case and label."""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from deferkit.deferral.curves import Bumps
from deferkit.deferral.fitted_buffers import FittedBuffers
from deferkit.losses import Beliefs

# The work grows with the cube of the weights. Beyond this, the embedding speaks for the class.
_MOST_CLASSES = 200


class Summary(NamedTuple):
    """All that the expert model sees of a batch of cases."""

    probabilities: Tensor  # (N, K), calibrated
    components: Tensor  # (N, C)


def design(summary: Summary, labels: Tensor) -> Tensor:
    """The features of (x, y): a constant, y, how likely the classifier finds y, and x."""
    probabilities, components = summary
    ease = _ease(probabilities.gather(1, labels[:, None]))
    label = labels[:, None] == torch.arange(
        label_weights(probabilities.shape[1]), device=labels.device
    )
    label = label.to(ease.dtype)
    return torch.cat([torch.ones_like(ease), label, ease, components], dim=1)


def label_weights(classes: int) -> int:
    return classes if classes <= _MOST_CLASSES else 0


def _ease(probabilities: Tensor) -> Tensor:
    return 2 * probabilities - 1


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
        """`moments` for every label, (N, E, K), without building K copies of the features."""
        probabilities, components = summary
        classes = self.mean.shape[1] - 2 - components.shape[1] - len(self.bumps.heights)
        label, slope = slice(1, classes + 1), classes + 1
        ease = _ease(probabilities)[:, None]
        blank = torch.zeros_like(probabilities)
        shared = torch.cat([blank[:, :1] + 1, blank[:, :classes], blank[:, :1], components], dim=1)
        shared = self.expanded(shared)
        mean = (shared @ self.mean.T)[..., None] + ease * self.mean[:, slope, None]
        spread = (shared @ self.covariance).transpose(0, 1)
        diagonal = self.covariance.diagonal(dim1=1, dim2=2)
        variance = (spread * shared[:, None]).sum(dim=2, keepdim=True)
        variance = variance + ease * (
            2 * spread[..., slope, None] + ease * diagonal[:, slope, None]
        )
        if classes:
            mean = mean + self.mean[:, label]
            own = spread[..., label] + ease * self.covariance[:, label, slope]
            variance = variance + 2 * own + diagonal[:, label]
        return mean, variance.clamp(min=0)

    def forward(self, summary: Summary) -> Beliefs:
        by_label = self.chance_right(*self.moments_by_label(summary))
        experts = (by_label * summary.probabilities[:, None]).sum(dim=2).clamp(max=1)
        return Beliefs(summary.probabilities, experts, experts_by_label=by_label)

    def chance_right(self, mean: Tensor, variance: Tensor) -> Tensor:
        """a(x, y), averaged over the posterior, from the moments of its score."""
        return 1 - self.lapse - self.span * torch.special.ndtr(-mean / (1 + variance).sqrt())

    @property
    def span(self) -> Tensor:
        """From the least chance of a right answer to the greatest."""
        return 1 - 2 * self.lapse - self.guess
