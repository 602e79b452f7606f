"""Selective prediction: defer when the classifier is unsure."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from deferkit.data.case_pool import CasePool
from deferkit.methods.base import Method
from deferkit.policy.array_policy import ThresholdRouter

if TYPE_CHECKING:
    from deferkit.methods.setup import TrainingSetup
    from deferkit.policy.policy import Policy


@dataclass(frozen=True, kw_only=True)
class Selective(Method):
    """Defer when the classifier is unsure.

    The confidence threshold is tuned on validation, starting from the expert's accuracy.
    """

    trains_rejector: ClassVar[bool] = False

    def fit_router(self, pool: CasePool, _: Any = None) -> tuple[ThresholdRouter, dict[str, Any]]:
        """The router, and what was chosen for it."""
        return ThresholdRouter(accuracy=np.array(pool.usual_accuracy(), np.float32)), {}

    def fit(self, setup: "TrainingSetup") -> "Policy":
        return setup.candidate(setup.scorer_with(self.fit_router(setup.data)[0]), tune=True).policy
