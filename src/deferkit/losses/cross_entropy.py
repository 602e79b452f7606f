"""The softmax surrogate L_CE^α (Mozannar and Sontag, 2020; several experts: Verma et al., 2023)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from deferkit.losses.base import Probabilities
from deferkit.losses.cost_sensitive import CostSensitiveLoss

_LARGEST_LOG_RATIO = 30


@dataclass(frozen=True, kw_only=True)
class CrossEntropyLoss(CostSensitiveLoss):
    """With plain costs, −(α·a + 1 − a)·log s_y − a·log s_d."""

    def own_term(self, scores: Tensor) -> Tensor:
        return -scores

    def shared_term(self, scores: Tensor, available: Tensor) -> Tensor:
        return scores.masked_fill(~available, -torch.inf).logsumexp(dim=1, keepdim=True)

    def plain_beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        classes = class_logits.softmax(dim=1)
        # At the optimum e^d / Σ e^g is the expert's accuracy, but nothing holds it below 1.
        log_ratio = defer_logits - class_logits.logsumexp(dim=1, keepdim=True)
        ratio = log_ratio.clamp(max=_LARGEST_LOG_RATIO).exp()
        # The excess still orders cases and experts, so that the rule is exactly "largest logit".
        surest = classes.amax(dim=1, keepdim=True)
        preference = ratio.clamp(max=1) - surest + 1e-3 * log_ratio.relu()
        return Probabilities(classes, ratio, preference)
