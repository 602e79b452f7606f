"""Joint learning from a classifier that has seen every case (Charusaie et al., 2022)."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from deferkit.deferral.ledger import Feedback
from deferkit.methods.joint import Joint
from deferkit.methods.setup import TrainingSetup
from deferkit.modules import JointModule
from deferkit.networks import Network
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class SemiSupervised(Joint):
    """`Joint`, starting from a classifier that has seen every case, answered or not.

    Example:
        >>> from deferkit import Deferrer
        >>> X, y = [[n] for n in range(40)], [0, 1] * 20
        >>> few = y[:10] + [None] * 30
        >>> Deferrer(SemiSupervised(), alpha=1, epochs=1).fit(X, y, few).should_defer(X).shape
        (40,)
    """

    pretrain_rejector: bool = False

    def warm_start(self, setup: TrainingSetup) -> tuple[Network, Network]:
        if self.pretrain_rejector:
            wrong = Feedback.imputed(np.zeros((len(setup.data.labels), 1)))
            networks = (
                setup.model.classifier(setup.data.task, setup.data.seed),
                setup.starting_rejector(),
            )
            module = JointModule(*networks, setup.loss, setup.optimisation)
            setup.fitter.fit(
                Stage(
                    "warm_start", module, setup.data.view(feedback=wrong), setup.epochs, shared=True
                )
            )
            return networks
        stage = self.first_stage(setup)
        setup.fitter.fit(stage)
        return cast(Network, stage.module.classifier), setup.starting_rejector()

    def first_stage(self, setup: TrainingSetup) -> Stage:
        if setup.loss.reads_log_probabilities:
            return setup.classifier_stage()
        # Cross-entropy's logits mean nothing to this loss, and fine-tuning would wreck them.
        return setup.classifier_stage("warm_start", setup.loss)
