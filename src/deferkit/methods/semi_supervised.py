"""Joint learning from a classifier that has seen every case (Charusaie et al., 2022)."""

from dataclasses import dataclass
from typing import cast

from deferkit.methods.joint import Joint
from deferkit.methods.setup import TrainingSetup
from deferkit.networks import Network
from deferkit.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class SemiSupervised(Joint):
    def warm_start(self, setup: TrainingSetup) -> tuple[Network, Network]:
        stage = self.first_stage(setup)
        setup.fitter.fit(stage)
        return cast(Network, stage.module.classifier), setup.starting_rejector()

    def first_stage(self, setup: TrainingSetup) -> Stage:
        if setup.loss.reads_log_probabilities:
            return setup.classifier_stage()
        # Cross-entropy's logits mean nothing to this loss, and fine-tuning would wreck them.
        return setup.classifier_stage("warm_start", setup.loss)
