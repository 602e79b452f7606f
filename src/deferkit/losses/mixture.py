"""The mixture-of-experts loss (Madras et al., 2018). It is not consistent."""

import math
from dataclasses import dataclass

from torch import Tensor

from deferkit.losses.base import DeferralLoss, Probabilities, Targets, at_label


@dataclass(frozen=True, kw_only=True)
class MixtureLoss(DeferralLoss):
    """(1 − σ(d))·(−log₂ p_y) + σ(d)·(1 − a). In base 2, a coin toss costs as much as an error."""

    def per_case(self, class_logits: Tensor, defer_logits: Tensor, targets: Targets) -> Tensor:
        bits = -at_label(class_logits.log_softmax(dim=1), targets.labels) / math.log(2)
        deferring = (defer_logits.sigmoid() * targets.observed)[:, 0]
        return (1 - deferring) * bits + deferring * (1 - targets.correct[:, 0])

    def beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        return Probabilities(class_logits.softmax(dim=1), preference=defer_logits.sigmoid() - 0.5)
