"""Joint learning (Charusaie et al., 2022; Mozannar and Sontag, 2020)."""

import copy
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from deferkit.core.errors import require
from deferkit.deferral.rule import Rule
from deferkit.losses import DeferralLoss
from deferkit.losses.base import loss_by_case
from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup, cheapest
from deferkit.modules import JointModule
from deferkit.networks.given import Given
from deferkit.networks.shared import Shared, networks_for
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import JointScorer
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Joint(Method):
    """`JointModule` for a warm start, and then a copy fine-tuned for each α.

    With a query strategy, every case has a real or an imputed answer.

    Args:
        use_unanswered: Whether the classifier also trains on the cases that have no answer.
    """

    use_unanswered: bool = False

    def check(self, setup: TrainingSetup) -> None:
        task, is_given = setup.data.task, isinstance(setup.model, Given)
        require(
            not (is_given and isinstance(setup.rejector, Shared)),
            "rejector=shared adds outputs to a network, and this model is none. Use rejector=mlp.",
        )
        networks_for(setup.model, setup.rejector, task)
        setup.loss.check_experts(len(task.experts))
        require(
            setup.loss.reads_log_probabilities or not is_given,
            f"{type(setup.loss).__name__} needs class scores of its own kind, and a given "
            "classifier cannot be retrained. Use loss=cross_entropy or method=label_aware.",
        )

    def fit(self, setup: TrainingSetup) -> Policy:
        setup.data.require_training_answers()
        loss, rule = with_costs(setup)
        start, candidates = self.warm_start(setup), []
        for name, tuned, choice in fine_tunings(setup, loss):
            scorer = JointScorer(setup.data.task, setup.model, setup.rejector, tuned)
            networks = scorer.classifier, scorer.rejector = copy.deepcopy(start)
            module = self.module(setup, networks, tuned, rule)
            epochs = setup.fine_tuning_epochs
            setup.fitter.fit(Stage(name, module, setup.data.view(), epochs, shared=True))
            candidates.append(
                setup.candidate(scorer, rule, tune=loss.tunes_threshold, blend=True, **choice)
            )
        return cheapest(candidates)

    def warm_start(self, setup: TrainingSetup) -> tuple[Any, Any]:
        """The classifier and rejector from which fine-tuning begins."""
        module: Any = setup.first_module
        if module is None:
            stage = self.first_stage(setup)
            setup.fitter.fit(stage)
            module = stage.module
        if isinstance(module, JointModule):
            return module.classifier, module.rejector
        return module.classifier, setup.starting_networks()[1]

    def first_stage(self, setup: TrainingSetup) -> Stage:
        module = self.module(setup, setup.starting_networks(), *with_costs(setup))
        return Stage("warm_start", module, setup.data.view(), setup.epochs, shared=True)

    def module(
        self, setup: TrainingSetup, networks: tuple[Any, Any], loss: DeferralLoss, rule: Rule
    ) -> JointModule:
        """The module that trains both networks."""
        parts = *networks, loss, setup.optimisation, rule, setup.usual_accuracy()
        return JointModule(*parts, use_unanswered=self.use_unanswered)


def fine_tunings(
    setup: TrainingSetup, loss: DeferralLoss
) -> Iterator[tuple[str, DeferralLoss, dict[str, Any]]]:
    """For each α to try: the stage's name, a copy of the loss, and the choice to record."""
    alphas = loss.alpha_grid if setup.alpha is None else (setup.alpha,)
    if alphas and not loss.alpha_grid and not _depends_on_alpha(setup):
        warnings.warn(
            f"{type(loss).__name__} does not use alpha, so it has no effect.", stacklevel=1
        )
        alphas = ()
    for alpha in alphas:
        yield f"alpha_{alpha:g}", copy.deepcopy(loss.with_alpha(alpha)), {"alpha": alpha}
    if not alphas:
        yield "fine_tuning", copy.deepcopy(loss), {}


def _depends_on_alpha(setup: TrainingSetup) -> bool:
    """Tries two values on a batch of cases, with made-up logits and answers."""
    batch, task = next(iter(setup.data.view().val_dataloader())), setup.data.task
    draws, shape = torch.Generator().manual_seed(0), (len(batch.labels), len(task.experts))
    logits = torch.randn(shape[0], len(task.classes) + shape[1], generator=draws)
    correct = torch.rand(shape, generator=draws)
    batch = replace(batch, correct=correct, observed=torch.ones(shape, dtype=torch.bool))
    low, high = (loss_by_case(setup.loss.with_alpha(a), logits, batch) for a in (0.25, 0.75))
    return not torch.equal(low, high)


def with_costs(setup: TrainingSetup) -> tuple[DeferralLoss, Rule]:
    """The costs go into the loss if it takes them, and otherwise stay in the rule."""
    # A given classifier cannot learn the costs, so they must be applied to its output.
    post_hoc = setup.post_hoc_fee or isinstance(setup.model, Given)
    charged = None if post_hoc else setup.loss.with_costs(setup.rule.costs)
    if charged is None or setup.rule.costs.is_plain:
        return setup.loss, setup.rule
    return charged, replace(setup.rule, costs_in_loss=True)
