"""Staged learning (Raghu et al., 2019)."""

from dataclasses import dataclass
from typing import Any

from deferkit.deferral.calibration import temperature
from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.modules import ExpertModule
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import StagedScorer
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Staged(Method):
    """A classifier on all cases, then a network that predicts where the expert is right.

    Args:
        calibrate: Whether to scale the classifier's logits by a temperature fitted on validation.
    """

    calibrate: bool = False

    def fit(self, setup: TrainingSetup) -> Policy:
        data, classifier, rejector = (
            setup.data,
            setup.trained_classifier(),
            setup.starting_rejector(),
        )
        module = ExpertModule(rejector, setup.optimisation)
        answered = data.view(answered_only=True)
        setup.fitter.fit(Stage("expert", module, answered, setup.epochs, shared=True))
        choices: dict[str, Any] = {}
        if self.calibrate:
            logits = setup.outputs(classifier, data.validation)
            choices["temperature"] = temperature(logits, data.validation.labels)
        scorer = StagedScorer(data.task, setup.model, setup.rejector, **choices)
        scorer.classifier, scorer.rejector = classifier, rejector
        return setup.candidate(scorer, **choices).policy
