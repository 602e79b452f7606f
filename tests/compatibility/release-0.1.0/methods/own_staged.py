"""Staged learning (Raghu et al., 2019)."""

from dataclasses import dataclass

from deferkit.methods.base import Method
from deferkit.methods.fitting import Stage
from deferkit.methods.workbench import Workbench
from deferkit.modules import ExpertModule
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import StagedScorer


@dataclass(frozen=True, kw_only=True)
class Staged(Method):
    """A classifier on all cases, then a network that predicts where the expert is right."""

    def fit(self, bench: Workbench) -> Policy:
        scorer = StagedScorer(bench.data.task, bench.model, bench.rejector)
        scorer.classifier, scorer.rejector = bench.trained_classifier(), bench.starting_rejector()
        module = ExpertModule(scorer.rejector, bench.optimisation)
        bench.fitter.fit(Stage("expert", module, bench.data.view(answered_only=True), bench.epochs))
        return bench.candidate(scorer).policy
