"""The label-aware method: a calibrated classifier and a Bayesian model of the expert."""

from dataclasses import dataclass
from typing import ClassVar

from deferkit.methods.base import Method
from deferkit.methods.workbench import Workbench
from deferkit.policy.expert_head import LabelAwareScorer
from deferkit.policy.policy import Policy


@dataclass(frozen=True, kw_only=True)
class LabelAware(Method):
    """It has nothing to choose on validation answers, so it learns from those too."""

    trains_rejector: ClassVar[bool] = False

    def fit(self, bench: Workbench) -> Policy:
        view, data = bench.pool_view, bench.data
        scorer = LabelAwareScorer(data.task, bench.model, view.lens.sizes)
        scorer.classifier = bench.trained_classifier()
        scorer.lens.load_state_dict(view.lens.state_dict())
        scorer.head.load_state_dict(view.fit(data.ledger.feedback(data.labels)).state_dict())
        return bench.candidate(scorer, temperature=float(view.lens.temperature)).policy
