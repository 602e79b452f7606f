"""Joint learning from a classifier that has seen every case (Charusaie et al., 2022)."""

from dataclasses import dataclass

from deferkit.methods.joint import Joint
from deferkit.methods.setup import TrainingSetup
from deferkit.networks import Network


@dataclass(frozen=True, kw_only=True)
class SemiSupervised(Joint):
    def warm_start(self, setup: TrainingSetup) -> tuple[Network, Network]:
        if setup.loss.reads_log_probabilities:
            return setup.trained_classifier(), setup.starting_rejector()
        # Cross-entropy's logits mean nothing to this loss, and fine-tuning would wreck them.
        return setup.fit_classifier("warm_start", setup.loss), setup.starting_rejector()
