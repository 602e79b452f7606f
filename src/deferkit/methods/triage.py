"""Differentiable triage (Okati et al., 2021)."""

from dataclasses import dataclass

import torch

from deferkit.core.errors import require
from deferkit.deferral.ledger import Feedback
from deferkit.methods.base import Method
from deferkit.methods.setup import Candidate, TrainingSetup, cheapest
from deferkit.modules import ExpertModule, TriageModule
from deferkit.modules.triage import set_aside
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import GateScorer
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Triage(Method):
    """For each budget: fine-tune the classifier on what it keeps, then imitate that choice.

    Args:
        budgets: The largest fractions of a batch to set aside for the expert. The one that does
            best on validation is kept.
    """

    budgets: tuple[float, ...] = (0.25, 0.5, 1.0)

    def __post_init__(self) -> None:
        require(
            self.budgets and all(0 < budget <= 1 for budget in self.budgets),
            "method.budgets holds fractions of a batch, each above 0 and at most 1.",
        )

    def check(self, setup: TrainingSetup) -> None:
        super().check(setup)
        require(
            len(setup.data.task.experts) == 1,
            "method=triage weighs the model's loss against one expert's, and there are several. "
            "Use method=label_aware, joint or staged.",
        )

    def fit(self, setup: TrainingSetup) -> Policy:
        return cheapest([self._with_budget(setup, budget) for budget in self.budgets])

    def _with_budget(self, setup: TrainingSetup, budget: float) -> Candidate:
        data = setup.data
        scorer = GateScorer(data.task, setup.model, setup.rejector)
        scorer.classifier, scorer.rejector = setup.trained_classifier(), setup.starting_rejector()
        triage = TriageModule(scorer.classifier, budget, setup.optimisation)
        epochs = setup.fine_tuning_epochs
        setup.fitter.fit(Stage(f"triage_{budget:g}", triage, data.view(), epochs, shared=True))

        correct, observed, _ = data.feedback()
        logits = setup.outputs(scorer.classifier)
        losses = triage.losses(*map(torch.from_numpy, (logits, data.labels, correct)))
        aside = set_aside(*losses, torch.from_numpy(observed[:, 0]), budget).numpy()[:, None]
        assignments = data.view(answered_only=True, feedback=Feedback.imputed(aside, observed))
        gate = ExpertModule(scorer.rejector, setup.optimisation)
        setup.fitter.fit(Stage(f"gate_{budget:g}", gate, assignments, setup.epochs, shared=True))
        return setup.candidate(scorer, tune=True, budget=budget)
