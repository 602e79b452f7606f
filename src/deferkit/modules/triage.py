"""A classifier trained only on the cases that it would keep (Okati et al., 2021)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from deferkit.data.loader import Batch
from deferkit.deferral.rule import places
from deferkit.losses.base import at_label
from deferkit.modules.base import Optimisation, StageModule


def set_aside(model_loss: Tensor, expert_loss: Tensor, observed: Tensor, budget: float) -> Tensor:
    """The answered cases where the model's loss most exceeds the expert's, up to the budget."""
    excess = torch.where(observed, model_loss - expert_loss, -torch.inf)
    place = excess.argsort(descending=True, stable=True).argsort()
    return (excess > 0) & (place < places(budget, int(observed.sum())))


class TriageModule(StageModule):
    """The model and the expert are compared by their chance of an error on each case."""

    def __init__(
        self, classifier: nn.Module, budget: float, optimisation: Optimisation | None = None
    ) -> None:
        super().__init__(optimisation)
        self.classifier = classifier
        self.budget = budget

    def losses(self, logits: Tensor, labels: Tensor, correct: Tensor) -> tuple[Tensor, Tensor]:
        """The model's and the expert's loss on each case."""
        return 1 - at_label(logits.float().softmax(dim=1), labels), 1 - correct[:, 0]

    def per_case_loss(self, batch: Batch) -> Tensor:
        logits = self.classifier(batch.inputs)
        losses = self.losses(logits.detach(), batch.labels, batch.correct)
        kept = ~set_aside(*losses, batch.observed[:, 0], self.budget)
        return cross_entropy(logits, batch.labels, reduction="none") * kept

    def validation_outputs(self, batch: Batch) -> tuple[Tensor, ...]:
        losses = self.losses(self.classifier(batch.inputs), batch.labels, batch.correct)
        return *losses, batch.observed[:, 0]

    def validation_cost(self, *outputs: np.ndarray) -> float:
        model, expert, observed = map(torch.from_numpy, outputs)
        aside = set_aside(model, expert, observed, self.budget)
        return float(torch.where(aside, expert, model).mean())

    def settings(self) -> list[Any]:
        return [*super().settings(), self.budget]
