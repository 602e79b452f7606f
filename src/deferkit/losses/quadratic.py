"""The quadratic member of the cost-sensitive family (Charusaie et al., 2022, equation 11)."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from deferkit.losses.base import Probabilities
from deferkit.losses.cost_sensitive import CostSensitiveLoss

_SMALLEST_SCORE = 1e-4


@dataclass(frozen=True, kw_only=True)
class QuadraticLoss(CostSensitiveLoss):
    """ℓ(i, f) = −2 fᵢ + Σⱼ fⱼ². At the optimum the scores are shares that sum to 1."""

    # The optimum depends on which actions are present, so it moves with who has answered.
    takes_several_experts: ClassVar[bool] = False
    reads_log_probabilities: ClassVar[bool] = False

    def own_term(self, scores: Tensor) -> Tensor:
        return -2 * scores

    def shared_term(self, scores: Tensor, available: Tensor) -> Tensor:
        return (scores.square() * available).sum(dim=1, keepdim=True)

    def plain_beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        best = class_logits.amax(dim=1, keepdim=True)
        # Lifting keeps the best class on top when no score is positive.
        fractions = (class_logits - best.clamp(max=0) + _SMALLEST_SCORE).relu()
        total = fractions.sum(dim=1, keepdim=True)
        return Probabilities(
            fractions / total, (defer_logits / total).relu(), (defer_logits - best) / total
        )
