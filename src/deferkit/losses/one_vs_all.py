"""The one-vs-all surrogate (Verma and Nalisnick, 2022; several experts: Verma et al., 2023)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from deferkit.losses.base import DeferralLoss, Probabilities, Targets, at_label


@dataclass(frozen=True, kw_only=True)
class OneVsAllLoss(DeferralLoss):
    """sp(−g_y) + Σ_{k≠y} sp(g_k) + a·sp(−d) + (1 − a)·sp(d), with the last two for each expert."""

    takes_several_experts: ClassVar[bool] = True
    reads_log_probabilities: ClassVar[bool] = False

    def per_case(self, class_logits: Tensor, defer_logits: Tensor, targets: Targets) -> Tensor:
        # sp(−z) = sp(z) − z.
        classes = softplus(class_logits).sum(dim=1) - at_label(class_logits, targets.labels)
        experts = softplus(defer_logits) - targets.correct * defer_logits
        return classes + (experts * targets.observed).sum(dim=1)

    def beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        experts = defer_logits.sigmoid()
        preference = experts - class_logits.amax(dim=1, keepdim=True).sigmoid()
        return Probabilities(logsigmoid(class_logits).softmax(dim=1), experts, preference)
