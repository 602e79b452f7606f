"""The asymmetric softmax surrogate (Cao et al., 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from deferkit.losses.base import DeferralLoss, Probabilities, Targets, at_label


@dataclass(frozen=True, kw_only=True)
class AsymmetricLoss(DeferralLoss):
    """−log p_y − a·log q − (1 − a)·log(1 − q), with q = e^d / (e^d + Σ e^g − max e^g)."""

    def per_case(self, class_logits: Tensor, defer_logits: Tensor, targets: Targets) -> Tensor:
        odds = _log_odds(class_logits, defer_logits)
        expert = (softplus(odds) - targets.correct * odds) * targets.observed
        return expert[:, 0] - at_label(class_logits.log_softmax(dim=1), targets.labels)

    def beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        return Probabilities(
            class_logits.softmax(dim=1), _log_odds(class_logits, defer_logits).sigmoid()
        )


def _log_odds(class_logits: Tensor, defer_logits: Tensor) -> Tensor:
    # Leaving the largest out is exact where subtracting it would cancel to zero.
    others = class_logits.scatter(1, class_logits.argmax(dim=1, keepdim=True), -torch.inf)
    return defer_logits - others.logsumexp(dim=1, keepdim=True)
