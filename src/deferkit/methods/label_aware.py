"""The label-aware method: a calibrated classifier and a Bayesian model of the expert."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from deferkit.data.case_pool import CasePool
from deferkit.deferral.summariser import PoolSummary
from deferkit.methods.base import Method
from deferkit.policy.array_policy import LabelAwareRouter

if TYPE_CHECKING:
    from deferkit.methods.setup import TrainingSetup
    from deferkit.policy.policy import Policy


@dataclass(frozen=True, kw_only=True)
class LabelAware(Method):
    """A calibrated classifier, and a Bayesian model of where the expert is right.

    It has nothing to choose on validation answers, so it learns from those too.

    Args:
        correct_classes: Whether the calibration of a network may change its predicted class.
    """

    correct_classes: bool = False

    trains_rejector: ClassVar[bool] = False

    def fit_router(
        self, pool: CasePool, summary: PoolSummary | None = None
    ) -> tuple[LabelAwareRouter, dict[str, Any]]:
        """From the held-out logits that the cases hold, or a summary through any classifier."""
        summary = summary or PoolSummary(None, pool)
        fitted = LabelAwareRouter(lens=summary.summariser, head=summary.fit(pool.ledger.bought))
        choices = {
            "temperature": float(fitted.lens.temperature),
            "calibration": summary.calibration,
        }
        return LabelAwareRouter.of(fitted.flat()), choices

    def fit(self, setup: "TrainingSetup") -> "Policy":
        from deferkit.classifiers import NetworkClassifier
        from deferkit.networks import Given

        if self.correct_classes and not isinstance(setup.model, Given):
            network = NetworkClassifier(setup.trained_classifier().to(setup.fitter.device))
            summary = PoolSummary(network, setup.data, changes_class=True)
        else:
            summary = setup.pool_view.arrays
        router, choices = self.fit_router(setup.data, summary)
        return setup.candidate(setup.scorer_with(router), **choices).policy
