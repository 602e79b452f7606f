"""Rejector disagreement (Charusaie et al., 2022, equations 16 to 18), with a few linear heads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deferkit.core.answers import Answers
from deferkit.core.errors import require
from deferkit.core.streams import stream
from deferkit.deferral.pool_view import PoolView
from deferkit.deferral.strategies.base import Committee, Questions
from deferkit.deferral.strategies.random import RandomQueries
from deferkit.losses import Probabilities

_PRIOR_DEVIATION = 2.0
_NEWTON_STEPS = 12


@dataclass(frozen=True, kw_only=True)
class RejectorCommittee(RandomQueries):
    """Asks where several rejectors, each of which fits the answers so far, disagree on deferring.

    A head is a logistic regression on what the classifier makes of a case, without its label. Each
    weighs the answers at random and has its own random prior, so they differ where answers are few.

    Args:
        heads: The number of rejectors.
    """

    heads: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.heads >= 2, "active.heads must be 2 or more.")

    def scorer_with(
        self, committee: Committee, view: PoolView, answers: Answers
    ) -> Callable[[Questions], Tensor]:
        if not len(answers):
            # With no answers to fit, any question is as good as another.
            return self.scorer(committee)
        weights = torch.stack([self.fit_heads(view, answers, e) for e in range(answers.shape[1])])

        def disagreement(questions: Questions) -> Tensor:
            rows, probabilities = questions.rows.numpy(), questions.probabilities
            chances = torch.einsum("nd,ehd->hne", _features(view, rows), weights).sigmoid()
            gains = [committee.rule.apply(Probabilities(probabilities, q)).gain for q in chances]
            votes = (torch.stack(gains) > 0).double().mean(dim=0)
            fraction = votes.gather(1, questions.experts[:, None])[:, 0]
            return fraction * (1 - fraction)

        return disagreement

    def fit_heads(self, view: PoolView, answers: Answers, expert: int) -> Tensor:
        """(heads, D) weights, each the mode of a posterior, by Newton's method."""
        own = answers.where(answers.experts == expert)
        features = _features(view, own.rows)
        right = torch.from_numpy(own.values == view.data.labels[own.rows]).double()
        draws = stream(view.data.seed, "committee", expert, len(answers))
        priors = torch.from_numpy(
            draws.normal(0, _PRIOR_DEVIATION, (self.heads, features.shape[1]))
        )
        counts = torch.from_numpy(draws.exponential(size=(self.heads, len(own))))
        precision = torch.eye(features.shape[1]).double() / _PRIOR_DEVIATION**2
        weights = torch.zeros_like(priors)
        for _ in range(_NEWTON_STEPS):
            probabilities = (weights @ features.T).sigmoid()
            pull = (weights - priors) @ precision
            gradient = (counts * (probabilities - right)) @ features + pull
            curvature = counts * probabilities * (1 - probabilities)
            hessian = (features.T * curvature[:, None]) @ features + precision
            weights = weights - torch.linalg.solve(hessian, gradient)
        return weights


def _features(view: PoolView, rows: np.ndarray) -> Tensor:
    probabilities, components, _ = map(torch.from_numpy, view.summary(rows))
    return torch.cat([torch.ones_like(probabilities[:, :1]), probabilities, components], dim=1)
