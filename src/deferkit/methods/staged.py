"""Staged learning (Raghu et al., 2019)."""

from dataclasses import dataclass

from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.modules import ExpertModule
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import StagedScorer
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Staged(Method):
    """A classifier on all cases, then a network that predicts where the expert is right.

    Example:
        >>> Staged().trains_rejector
        True
    """

    def fit(self, setup: TrainingSetup) -> Policy:
        scorer = StagedScorer(setup.data.task, setup.model, setup.rejector)
        scorer.classifier, scorer.rejector = setup.trained_classifier(), setup.starting_rejector()
        module = ExpertModule(scorer.rejector, setup.optimisation)
        answered = setup.data.view(answered_only=True)
        setup.fitter.fit(Stage("expert", module, answered, setup.epochs, shared=True))
        return setup.candidate(scorer).policy
