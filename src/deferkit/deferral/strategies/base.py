"""What a query strategy is given, and what it provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from deferkit.core.errors import require
from deferkit.deferral.expert_head import ExpertHead, Summary
from deferkit.deferral.rule import Rule

# Plausible expert models, two deviations either side, disagree when their chances differ by this.
_DISAGREEMENT = 0.1


class Committee(NamedTuple):
    """The posterior over expert models, which stands in for DoD's version space."""

    head: ExpertHead
    # Validation cases, without labels or answers: a sample of those the policy will route.
    reference: Summary
    rule: Rule


class Questions(NamedTuple):
    """Cases that could be put to an expert, one row for each pair of case and expert."""

    rows: Tensor
    experts: Tensor
    features: Tensor
    mean: Tensor  # of the expert's score; positive where they are expected to be right
    variance: Tensor
    lot: Tensor  # uniform, fixed by seed, round, case and expert; it breaks ties

    def take(self, index: Tensor) -> "Questions":
        return Questions(*(column[index] for column in self))

    def in_disagreement(self) -> Tensor:
        reach = 2 * self.variance.sqrt()
        gap = torch.special.ndtr(self.mean + reach) - torch.special.ndtr(self.mean - reach)
        return gap > _DISAGREEMENT


@dataclass(frozen=True, kw_only=True)
class QueryStrategy(ABC):
    """A round asks `batch` questions, or `growth` times the answers so far if that is more."""

    batch: int = 5
    growth: float = 0.1

    stops_without_disagreement: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require(self.batch >= 1, "active.batch must be 1 or more.")
        require(self.growth >= 0, "active.growth must be 0 or more.")

    def batch_size(self, used: int, budget: int) -> int:
        return min(budget - used, max(self.batch, int(self.growth * used)))

    @abstractmethod
    def scorer(self, committee: Committee) -> Callable[[Questions], Tensor]:
        """A function that scores any part of the pool. Higher is better; −inf is never asked."""

    def choose(self, committee: Committee, shortlist: Questions, count: int) -> Tensor:
        """Positions in the shortlist, which is sorted from the best score down."""
        return torch.arange(min(count, len(shortlist.rows)))
