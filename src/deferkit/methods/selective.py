"""Selective prediction: defer when the classifier is unsure."""

from dataclasses import dataclass
from typing import ClassVar

from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import ConfidenceScorer


@dataclass(frozen=True, kw_only=True)
class Selective(Method):
    """Defer when the classifier is unsure.

    The confidence threshold is tuned on validation, starting from the expert's accuracy.

    Example:
        >>> from deferkit import Deferrer
        >>> X, y = [[n] for n in range(40)], [0, 1] * 20
        >>> router = Deferrer(Selective(), epochs=1).fit(X, y, expert=y)
        >>> "threshold" in router.policy_.choices
        True
    """

    trains_rejector: ClassVar[bool] = False

    def fit(self, setup: TrainingSetup) -> Policy:
        scorer = ConfidenceScorer(setup.data.task, setup.model, setup.usual_accuracy())
        scorer.classifier = setup.trained_classifier()
        return setup.candidate(scorer, tune=True).policy
