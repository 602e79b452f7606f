"""Joint learning (Charusaie et al., 2022; Mozannar and Sontag, 2020)."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from deferkit.core.errors import require
from deferkit.deferral.rule import Rule
from deferkit.losses import DeferralLoss
from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup, cheapest
from deferkit.modules import JointModule
from deferkit.networks import Given, Network
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import JointScorer
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class Joint(Method):
    """On answered cases only: a warm start, then a copy fine-tuned for each α.

    With a query strategy, every case has a real or an imputed answer.

    Example:
        >>> Joint().trains_rejector
        True
    """

    def check(self, setup: TrainingSetup) -> None:
        super().check(setup)
        setup.loss.check_experts(len(setup.data.task.experts))
        require(
            setup.loss.reads_log_probabilities or not isinstance(setup.model, Given),
            f"{type(setup.loss).__name__} needs class scores of its own kind, and a given "
            "classifier cannot be retrained. Use loss=cross_entropy or method=label_aware.",
        )

    def fit(self, setup: TrainingSetup) -> Policy:
        loss, rule = _with_costs(setup)
        start = self.warm_start(setup)
        alphas = loss.alpha_grid if setup.alpha is None or not loss.alpha_grid else (setup.alpha,)
        candidates = []
        for choice in [{"alpha": alpha} for alpha in alphas] or [{}]:
            tuned = replace(loss, **choice)  # type: ignore[arg-type]
            scorer = JointScorer(setup.data.task, setup.model, setup.rejector, tuned)
            scorer.classifier, scorer.rejector = copy.deepcopy(start)
            name = f"alpha_{tuned.alpha:g}" if choice else "fine_tuning"
            networks = scorer.classifier, scorer.rejector
            setup.fitter.fit(_stage(setup, name, networks, tuned, rule, setup.fine_tuning_epochs))
            candidates.append(setup.candidate(scorer, rule, tune=loss.tunes_threshold, **choice))
        return cheapest(candidates)

    def warm_start(self, setup: TrainingSetup) -> tuple[Network, Network]:
        """The classifier and rejector from which fine-tuning begins."""
        module: Any = setup.first_module
        if not isinstance(module, JointModule):
            stage = _warm_start(setup)
            setup.fitter.fit(stage)
            module = stage.module
        return module.classifier, module.rejector

    def first_stage(self, setup: TrainingSetup) -> Stage:
        return replace(_warm_start(setup), data=setup.data.view(), shared=False)


def _warm_start(setup: TrainingSetup) -> Stage:
    networks = setup.model.classifier(setup.data.task, setup.data.seed), setup.starting_rejector()
    return _stage(setup, "warm_start", networks, *_with_costs(setup), setup.epochs)


def _with_costs(setup: TrainingSetup) -> tuple[DeferralLoss, Rule]:
    """The costs go into the loss if it takes them, and otherwise stay in the rule."""
    # A given classifier cannot learn the costs, so they must be applied to its output.
    post_hoc = setup.post_hoc_fee or isinstance(setup.model, Given)
    charged = None if post_hoc else setup.loss.with_costs(setup.rule.costs)
    if charged is None or setup.rule.costs.is_plain:
        return setup.loss, setup.rule
    return charged, replace(setup.rule, costs_in_loss=True)


def _stage(
    setup: TrainingSetup,
    name: str,
    networks: tuple[Network, Network],
    loss: DeferralLoss,
    rule: Rule,
    epochs: int,
) -> Stage:
    module = JointModule(*networks, loss, setup.optimisation, rule, setup.usual_accuracy())
    return Stage(name, module, setup.data.view(answered_only=True), epochs, shared=True)
