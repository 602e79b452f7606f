"""A classifier trained only on the cases that it would keep (Okati et al., 2021)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from deferkit.data.loader import Batch
from deferkit.deferral.rule import places
from deferkit.losses.base import at_label
from deferkit.modules.base import StageModule
from deferkit.modules.optimisation import Optimisation


def set_aside(model_loss: Tensor, expert_loss: Tensor, observed: Tensor, budget: float) -> Tensor:
    """The answered cases where the model's loss most exceeds the expert's, up to the budget."""
    excess = torch.where(observed, model_loss - expert_loss, -torch.inf)
    place = excess.argsort(descending=True, stable=True).argsort()
    return (excess > 0) & (place < places(budget, int(observed.sum())))


class TriageModule(StageModule):
    """The model and the expert are compared by their probability of an error on each case.

    Args:
        classifier: Takes a batch of inputs to (N, K) logits.
        budget: The largest fraction of a batch's answered cases that may be set aside.
        optimisation: The learning rate, weight decay and warm-up.
        optimizer: As for `StageModule`.
        scheduler: As for `Optimisation`.
    """

    def __init__(
        self,
        classifier: nn.Module,
        budget: float,
        optimisation: Optimisation | None = None,
        *,
        lr: float | None = None,
        optimizer: Any = None,
        scheduler: Any = None,
    ) -> None:
        super().__init__(optimisation, lr=lr, optimizer=optimizer, scheduler=scheduler)
        self.classifier = classifier
        self.budget = budget

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self.classifier(Batch.inputs_of(batch))

    def losses(self, logits: Tensor, labels: Tensor, correct: Tensor) -> tuple[Tensor, Tensor]:
        """The model's and the expert's loss on each case."""
        return 1 - at_label(logits.float().softmax(dim=1), labels), 1 - correct[:, 0]

    def per_case_loss(self, batch: Batch) -> Tensor:
        logits = self.output_of(self.classifier, batch)
        losses = self.losses(logits.detach(), batch.labels, batch.correct)
        kept = ~set_aside(*losses, batch.observed[:, 0], self.budget)
        return cross_entropy(logits, batch.labels, reduction="none") * kept

    def validation_outputs(self, batch: Batch) -> tuple[Tensor, ...]:
        losses = self.losses(self.output_of(self.classifier, batch), batch.labels, batch.correct)
        return *losses, batch.observed[:, 0]

    def validation_cost(self, *outputs: np.ndarray) -> float:
        model, expert, observed = map(torch.from_numpy, outputs)
        aside = set_aside(model, expert, observed, self.budget)
        return float(torch.where(aside, expert, model).mean())

    def settings(self) -> list[Any]:
        return [*super().settings(), self.budget]
