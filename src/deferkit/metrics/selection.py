"""The one yardstick by which epochs, α and thresholds are chosen, for every method."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from deferkit.core.answers import ABSTAINED
from deferkit.core.cases import KEPT
from deferkit.core.task import Costs

_THRESHOLDS_TRIED = 200


@dataclass(frozen=True)
class CaseCosts:
    """What each validation case would cost if kept, and if handed to each expert."""

    model: np.ndarray  # (N,)
    experts: np.ndarray  # (N, E), fee included, NaN where the expert has not answered
    usual: np.ndarray  # (E,): a guess at each expert's cost
    prior_answers: float = 1.0  # what that guess is worth

    @classmethod
    def of(
        cls,
        costs: Costs,
        classes: int,
        labels: np.ndarray,
        predictions: np.ndarray,
        feedback: tuple[np.ndarray, np.ndarray, np.ndarray],
        usual_accuracy: np.ndarray,
        stakes: np.ndarray | None = None,
    ) -> Self:
        correct, observed, answers = feedback
        stakes = np.ones(len(labels)) if stakes is None else stakes
        right, wrong = (cost[labels] * stakes for cost in costs.of_right_and_wrong(classes))
        rows, experts = np.nonzero(observed | (answers == ABSTAINED))
        given, fraction = answers[rows, experts], correct[rows, experts]
        decided = np.where(given == ABSTAINED, predictions[rows], given)
        paid = costs.of_answers(classes, labels[rows], decided) * stakes[rows]
        paid = np.where(np.isnan(paid), fraction * right[rows] + (1 - fraction) * wrong[rows], paid)
        table = np.full(observed.shape, np.nan)
        table[rows, experts] = (
            paid + np.broadcast_to(np.array(costs.fees), len(usual_accuracy))[experts]
        )
        usual = usual_accuracy * right.mean() + (1 - usual_accuracy) * wrong.mean() + costs.fees
        return cls(costs.table(classes)[labels, predictions] * stakes, table, usual)

    def mean(self, assigned: np.ndarray) -> float:
        """The team's mean cost. It is exact when every deferred case has its answer.

        A deferred case without one is charged the mean of those answered, so kept cases count
        whether or not anyone was asked about them.
        """
        rows = np.flatnonzero(assigned != KEPT)
        experts, team = assigned[rows], len(self.usual)
        paid = self.experts[rows, experts]
        handed, known = (np.bincount(experts, w, team) for w in (None, ~np.isnan(paid)))
        totals = np.bincount(experts, np.nan_to_num(paid), team)
        guessed = (totals + self.prior_answers * self.usual) / (known + self.prior_answers)
        guessed *= handed - known
        return float(
            (self.model[assigned == KEPT].sum() + (totals + guessed).sum()) / len(assigned)
        )

    def best_threshold(self, gain: np.ndarray) -> float:
        """The threshold on the gain with the least cost; among equals, the nearest to zero."""
        best, expert = gain.max(axis=1), gain.argmax(axis=1)
        values = np.unique(best).astype(float)
        cuts = np.concatenate([[values[0] - 1], (values[1:] + values[:-1]) / 2, [values[-1] + 1]])
        cuts = cuts[np.unique(np.linspace(0, len(cuts) - 1, _THRESHOLDS_TRIED).astype(int))]
        return min(
            sorted([0.0, *cuts.tolist()], key=abs),
            key=lambda cut: round(self.mean(np.where(best > cut, expert, KEPT)), 12),
        )
