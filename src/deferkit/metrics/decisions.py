"""A split's decisions, and the figures that follow from them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deferkit.core.answers import ABSTAINED
from deferkit.core.cases import KEPT, NO_ANSWER
from deferkit.core.records import Scores
from deferkit.core.task import Costs

# An accuracy estimated from a part of the cases is withheld below this many answers.
FEWEST_ANSWERS = 10


@dataclass(frozen=True)
class Decisions:
    labels: np.ndarray  # (N,)
    predictions: np.ndarray  # (N,)
    assigned: np.ndarray  # (N,): an expert's position, or KEPT
    answers: np.ndarray  # (N, E), NO_ANSWER where unknown
    # The expert meant by "the expert alone" in a team. It is chosen before the test is read.
    reference: int = 0
    stakes: np.ndarray | None = None  # (N,): what multiplies the cost of each decision
    # (N, E): the decision that each answer leads to, where that is not the answer itself.
    decided: np.ndarray | None = None

    @cached_property
    def consulted(self) -> np.ndarray:
        """For each case, the expert it went to, or else the reference expert."""
        return np.where(self.assigned == KEPT, self.reference, self.assigned)

    @cached_property
    def consulted_answers(self) -> np.ndarray:
        return self.answers[np.arange(len(self.labels)), self.consulted]

    @cached_property
    def team_answers(self) -> np.ndarray:
        """A case whose expert abstains falls back to the model."""
        by_model = (self.assigned == KEPT) | (self.consulted_answers == ABSTAINED)
        decided = self.answers if self.decided is None else self.decided
        return np.where(
            by_model, self.predictions, decided[np.arange(len(by_model)), self.consulted]
        )

    def right(self, answers: np.ndarray) -> np.ndarray:
        """1 or 0 for each case, and NaN where there is no answer."""
        return np.where(answers == NO_ANSWER, np.nan, answers == self.labels)

    def system_accuracy(self) -> float | None:
        return stratified_mean(self.right(self.team_answers), self.assigned)

    def scores(self, costs: Costs, classes: int) -> Scores:
        fees = np.broadcast_to(costs.fees, self.answers.shape[1])
        paid = costs.of_answers(classes, self.labels, self.team_answers)
        paid = paid if self.stakes is None else paid * self.stakes
        paid = paid + np.where(self.assigned == KEPT, 0, fees[self.assigned])
        return Scores(
            cases=len(self.labels),
            answered_cases=int((self.consulted_answers != NO_ANSWER).sum()),
            system_accuracy=self.system_accuracy(),
            system_cost=stratified_mean(paid, self.assigned),
            coverage=float((self.assigned == KEPT).mean()),
            classifier_accuracy=float((self.predictions == self.labels).mean()),
            expert_accuracy=known_mean(self.right(self.answers[:, self.reference])),
        )


def known_mean(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN, or None if those are too few to stand for all."""
    known = values[~np.isnan(values)]
    if len(known) < max(1, min(len(values), FEWEST_ANSWERS)):
        return None
    return float(known.mean())


def stratified_mean(values: np.ndarray, assigned: np.ndarray) -> float | None:
    """The mean over all cases, where each handler's answered cases stand for all that it was given.

    Dropping the unanswered cases instead would overweight the model, whose results are all known.
    """
    deferred = assigned != KEPT
    if deferred.any() and known_mean(values[deferred]) is None:
        return None
    if not (unknown := deferred & np.isnan(values)).any():
        return float(values.mean())
    known, team = deferred & ~unknown, assigned.max() + 1
    totals, counts = (np.bincount(assigned[known], w, team) for w in (values[known], None))
    # An expert with no answered case at all is credited with the others' mean.
    means = np.where(counts > 0, totals / np.maximum(counts, 1), values[known].mean())
    return float(np.where(unknown, means[assigned], values).mean())
