"""The baseline: ask about any case."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from deferkit.deferral.strategies.base import Committee, QueryStrategy, Questions


@dataclass(frozen=True, kw_only=True)
class RandomQueries(QueryStrategy):
    """The baseline: ask about any case."""

    def scorer(self, committee: Committee) -> Callable[[Questions], Tensor]:
        return lambda questions: questions.lot
