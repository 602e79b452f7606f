"""The label-aware method: a calibrated classifier and a Bayesian model of the expert."""

from dataclasses import dataclass
from typing import ClassVar

from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import LabelAwareScorer


@dataclass(frozen=True, kw_only=True)
class LabelAware(Method):
    """A calibrated classifier, and a Bayesian model of where the expert is right.

    It has nothing to choose on validation answers, so it learns from those too.

    Example:
        >>> from deferkit import Deferrer
        >>> X, y = [[n] for n in range(40)], [0, 1] * 20
        >>> router = Deferrer(LabelAware(), epochs=1).fit(X, y, expert=y)
        >>> bool(router.should_defer(X).all())  # only the expert can tell odd from even
        True
    """

    trains_rejector: ClassVar[bool] = False

    def fit(self, setup: TrainingSetup) -> Policy:
        view, data = setup.pool_view, setup.data
        scorer = LabelAwareScorer(data.task, setup.model, view.summariser.sizes)
        scorer.classifier = setup.trained_classifier()
        scorer.lens.load_state_dict(view.summariser.state_dict())
        scorer.head.load_state_dict(view.fit(data.ledger.bought).state_dict())
        return setup.candidate(
            scorer,
            temperature=float(view.summariser.temperature),
            calibration=view.summariser.calibration,
        ).policy
