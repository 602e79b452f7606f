"""Uncertainty sampling: ask where the expert is most nearly as likely to be right as wrong."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.special import entr

from deferkit.deferral.strategies.base import Committee, QueryStrategy, Questions


@dataclass(frozen=True, kw_only=True)
class EntropyQueries(QueryStrategy):
    """Uncertainty sampling: ask where the expert is most nearly as likely to be right as wrong."""

    def scorer(self, committee: Committee) -> Callable[[Questions], Tensor]:
        def entropy(questions: Questions) -> Tensor:
            right = committee.head.chance_right(questions.mean, questions.variance)
            return entr(right) + entr(1 - right)

        return entropy
