"""The realizable surrogate (Mozannar et al., 2023)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from deferkit.losses.base import DeferralLoss, Probabilities, Targets, at_label


@dataclass(frozen=True, kw_only=True)
class RealizableLoss(DeferralLoss):
    """−α·log(s_y + a·s_d) − (1 − α)·log p_y."""

    # Starting at α = 1, a good expert takes every case before the classifier has learned anything.
    alpha: float = 0.5
    alpha_grid: tuple[float, ...] = (0.0, 0.1, 0.3, 0.5, 0.9, 1.0)

    tunes_threshold: ClassVar[bool] = True

    def per_case(self, class_logits: Tensor, defer_logits: Tensor, targets: Targets) -> Tensor:
        log_shares = torch.cat([class_logits, defer_logits], dim=1).log_softmax(dim=1)
        team = -torch.logaddexp(
            at_label(log_shares, targets.labels), log_shares[:, -1] + targets.correct[:, 0].log()
        )
        alone = -at_label(class_logits.log_softmax(dim=1), targets.labels)
        return torch.where(
            targets.observed[:, 0], self.alpha * team + (1 - self.alpha) * alone, alone
        )

    def beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        fractions = torch.cat([class_logits, defer_logits], dim=1).softmax(dim=1)
        preference = fractions[:, -1:] - fractions[:, :-1].amax(dim=1, keepdim=True)
        return Probabilities(class_logits.softmax(dim=1), preference=preference)
