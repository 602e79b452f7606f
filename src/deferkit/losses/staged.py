"""The two independent objectives of staged learning (Raghu et al., 2019), and its routing rule."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from deferkit.losses.base import DeferralLoss, Probabilities, Targets


@dataclass(frozen=True, kw_only=True)
class StagedLoss(DeferralLoss):
    """Cross-entropy on the label, plus the log loss of predicting whether each expert is right."""

    takes_several_experts: ClassVar[bool] = True

    def per_case(self, class_logits: Tensor, defer_logits: Tensor, targets: Targets) -> Tensor:
        classes = cross_entropy(class_logits, targets.labels, reduction="none")
        return classes + expert_log_loss(defer_logits, targets.correct, targets.observed)

    def beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        return Probabilities(class_logits.softmax(dim=1), defer_logits.sigmoid())


def expert_log_loss(logits: Tensor, correct: Tensor, observed: Tensor) -> Tensor:
    """For each case, summed over the experts who answered it."""
    losses = binary_cross_entropy_with_logits(logits, correct, reduction="none")
    return (losses * observed).sum(dim=1)
