"""The label-aware method: a calibrated classifier and a Bayesian model of the expert."""

from dataclasses import dataclass
from typing import ClassVar

from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import LabelAwareScorer


@dataclass(frozen=True, kw_only=True)
class LabelAware(Method):
    """It has nothing to choose on validation answers, so it learns from those too."""

    trains_rejector: ClassVar[bool] = False

    def fit(self, setup: TrainingSetup) -> Policy:
        view, data = setup.pool_view, setup.data
        scorer = LabelAwareScorer(data.task, setup.model, view.summariser.sizes)
        scorer.classifier = setup.trained_classifier()
        scorer.lens.load_state_dict(view.summariser.state_dict())
        scorer.head.load_state_dict(view.fit(data.ledger.bought).state_dict())
        return setup.candidate(scorer, temperature=float(view.summariser.temperature)).policy
