"""The cost-sensitive family of Charusaie et al. (2022), equation 10."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Self

import torch
from torch import Tensor

from deferkit.core.task import Costs
from deferkit.losses.base import DeferralLoss, Probabilities, Targets


@dataclass(frozen=True, kw_only=True)
class CostSensitiveLoss(DeferralLoss):
    """Σᵢ (maxⱼ cⱼ − cᵢ) ℓ(i, f), for any multiclass loss ℓ(i, f) = u(fᵢ) + s(Σⱼ t(fⱼ)).

    A member supplies the two terms of ℓ. α scales the weight of the classes on cases that an
    expert gets right; only α = 1 is consistent. An expert who has not answered a case is left
    out of its actions.

    Args:
        costs: The deferral costs, and what each mistake costs.

    Example:
        >>> from deferkit.losses import QuadraticLoss
        >>> costs = torch.tensor([[0.0, 1.0, 0.25]])  # of two classes, and of deferring
        >>> QuadraticLoss().from_costs(torch.tensor([[1.0, 0.0, 0.0]]), costs)
        tensor([-0.2500])
    """

    alpha_grid: tuple[float, ...] = (0.0, 0.1, 0.5, 1.0)
    costs: Costs = Costs()  # noqa: RUF009 (frozen)

    takes_several_experts: ClassVar[bool] = True

    @abstractmethod
    def own_term(self, scores: Tensor) -> Tensor:
        """u(fᵢ) for every action."""

    @abstractmethod
    def shared_term(self, scores: Tensor, available: Tensor) -> Tensor:
        """s(Σⱼ t(fⱼ)) over the available actions, with shape (B, 1)."""

    @abstractmethod
    def plain_beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        """What the scores mean at α = 1 with no deferral cost or cost matrix, with a preference.

        `experts` is the ratio of the defer score to the class scores' sum, which may exceed 1.
        """

    def beliefs(self, class_logits: Tensor, defer_logits: Tensor) -> Probabilities:
        plain = self.plain_beliefs(class_logits, defer_logits)
        ratio, fee = plain.experts, self.costs.fees[0]
        if ratio is None:
            return plain
        if self.costs.is_plain:
            # α weights the classes by 1 − (1 − α)·P(an expert is right). In a team, the best
            # expert's accuracy stands in for that probability.
            scale = 1 + (1 - self.alpha) * ratio.amax(dim=1, keepdim=True)
            return plain._replace(experts=(ratio / scale).clamp(max=1))
        if self.costs.matrix is not None or ratio.shape[1] > 1 or fee >= 1:
            return plain._replace(experts=None)
        # With a fee, each class gains fee·(1 − q) of weight, and deferring has q·(1 − fee).
        if_wrong = 1 + class_logits.shape[1] * fee
        right = (ratio * if_wrong / (1 - fee + ratio * (if_wrong - self.alpha))).clamp(max=1)
        total = self.alpha * right + if_wrong * (1 - right)
        classes = (plain.classes * total.clamp(min=1e-6) - fee * (1 - right)).relu()
        return plain._replace(classes=classes / classes.sum(dim=1, keepdim=True), experts=right)

    def from_weights(self, scores: Tensor, weights: Tensor, available: Tensor) -> Tensor:
        """Σᵢ wᵢ ℓ(i, f) for any weights (B, actions)."""
        return (weights * (self.own_term(scores) + self.shared_term(scores, available))).sum(dim=1)

    def from_costs(self, scores: Tensor, costs: Tensor) -> Tensor:
        """Equation 10 for any costs (B, actions)."""
        available = torch.ones_like(costs, dtype=torch.bool)
        return self.from_weights(scores, _savings(costs, available), available)

    def per_case(self, class_logits: Tensor, defer_logits: Tensor, targets: Targets) -> Tensor:
        classes = class_logits.shape[1]
        available = torch.cat([torch.ones_like(class_logits).bool(), targets.observed], dim=1)
        weights = _savings(self._action_costs(targets, classes), available)
        if self.alpha != 1:
            weights[:, :classes] *= 1 - (1 - self.alpha) * targets.correct.amax(1, keepdim=True)
        return self.from_weights(torch.cat([class_logits, defer_logits], 1), weights, available)

    def with_costs(self, costs: Costs) -> Self:
        return self._replace(costs=costs)

    def _action_costs(self, targets: Targets, classes: int) -> Tensor:
        table, right, wrong, fees = _on_device(self.costs, classes, targets.labels.device)
        deciding = table[targets.labels]
        deferring = torch.lerp(
            wrong[targets.labels, None], right[targets.labels, None], targets.correct
        )
        if self.costs.matrix is not None and targets.answers is not None:
            answered = deciding.gather(1, targets.answers.clamp(min=0).long())
            deferring = torch.where(targets.answers >= 0, answered, deferring)
        return torch.cat([deciding, deferring + fees], dim=1)


def _savings(costs: Tensor, available: Tensor) -> Tensor:
    worst = costs.masked_fill(~available, -torch.inf).amax(dim=1, keepdim=True)
    return (worst - costs) * available


@lru_cache(maxsize=16)
def _on_device(costs: Costs, classes: int, device: torch.device) -> tuple[Tensor, ...]:
    arrays = (costs.table(classes), *costs.of_right_and_wrong(classes), costs.fees)
    # The first call may come from a validation pass, and training reuses what it made.
    with torch.inference_mode(False):
        return tuple(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)
