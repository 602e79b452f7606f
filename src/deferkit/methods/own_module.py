"""`method=module`: a user's own LightningModule."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from deferkit.core.errors import log, require
from deferkit.deferral.rule import Rule
from deferkit.losses import DeferralLoss
from deferkit.methods.base import Method
from deferkit.methods.joint import fine_tunings, with_costs
from deferkit.methods.setup import Candidate, TrainingSetup, cheapest
from deferkit.modules import JointModule, Optimisation, SemiSupervisedModule, StageModule
from deferkit.modules.scorer import ModuleScorer
from deferkit.networks.inference import evaluating
from deferkit.policy.policy import Policy
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class OwnModule(Method):
    """Trains your own LightningModule.

    It is built with the run's `classifier` and `rejector` if its constructor takes them. A subclass
    of `JointModule` also gets the run's loss, costs and optimizer, unless it sets its own. With
    the run's loss it is then fine-tuned for each α, exactly as `Joint` does it.

    Args:
        module: A mapping with the class's `_target_` and its other arguments.
    """

    module: dict[str, Any] = field(hash=False)

    def __post_init__(self) -> None:
        require(
            "_target_" in self.module,
            "method=module needs your class. Add +method.module._target_=my_module.MyModule.",
        )

    def check(self, setup: TrainingSetup) -> None:
        scorer = self._scorer(setup)
        module, name = scorer.module, type(scorer.module).__name__
        require(
            not isinstance(module, JointModule) or type(module).forward is JointModule.forward,
            f"{name}.forward would have no effect on a run's routes. Override `logits`, or the "
            "`beliefs` of its loss.",
        )
        with evaluating(scorer):
            scorer(torch.from_numpy(np.array(setup.data.validation.inputs[:2])))
        if type(module).configure_optimizers is not StageModule.configure_optimizers:
            log.info(f"{name} makes its own optimizer, so the run's serves only the baselines.")
        if setup.alpha is not None and not scorer.has_the_runs_loss:
            log.warning(f"{name} has a loss of its own, so alpha has no effect on it.")

    def first_stage(self, setup: TrainingSetup) -> Stage:
        scorer = self._scorer(setup)
        require(
            scorer.classifier is not None,
            f"Live queries look through {self.module['_target_']}'s `classifier`, and it has none. "
            "Give it one, or set active.live=false.",
        )
        data = setup.data.for_own_networks(scorer.standardise)
        return Stage("module", scorer.module, data, setup.epochs)

    def fit(self, setup: TrainingSetup) -> Policy:
        start = self._scorer(setup)
        data = setup.data.for_own_networks(start.standardise)
        if setup.first_module is None:
            setup.fitter.fit(Stage("module", start.module, data.view(), setup.epochs))
        else:
            start.module.load_state_dict(setup.first_module.state_dict())
        if not start.has_the_runs_loss:
            return _candidate(setup, start).policy
        candidates = []
        for name, loss, choice in fine_tunings(setup, start.loss):
            scorer = self._scorer(setup, loss)
            scorer.load_state_dict(start.state_dict())
            if isinstance(scorer.module, SemiSupervisedModule):
                scorer.module.pretrain_epochs = 0
            setup.fitter.fit(Stage(name, scorer.module, data.view(), setup.fine_tuning_epochs))
            candidates.append(_candidate(setup, scorer, **choice))
        return cheapest(candidates)

    def _scorer(self, setup: TrainingSetup, loss: DeferralLoss | None = None) -> ModuleScorer:
        """With a new module, which has been given what it left at the defaults."""
        data, (usual, rule) = setup.data, with_costs(setup)
        inputs = data.train.inputs
        is_bytes = isinstance(inputs, np.ndarray) and inputs.ndim == 4 and inputs.dtype == np.uint8
        parts = setup.model, setup.rejector, loss or usual, self.module, is_bytes
        scorer = ModuleScorer(data.task, *parts, seed=data.seed)
        module = scorer.module
        if isinstance(module, StageModule) and module.optimisation == Optimisation():
            module.optimisation = setup.optimisation
        if isinstance(module, JointModule):
            module.usual_accuracy = data.usual_accuracy()
            if module.rule == Rule():
                module.rule = rule if scorer.has_the_runs_loss else setup.rule
        return scorer


def _candidate(setup: TrainingSetup, scorer: ModuleScorer, **choices: Any) -> Candidate:
    own = getattr(scorer.module, "rule", None)
    rule = own if isinstance(own, Rule) else setup.rule
    blend = isinstance(scorer.module, JointModule)
    return setup.candidate(scorer, rule, tune=scorer.loss.tunes_threshold, blend=blend, **choices)
