"""A network that predicts from the input whether each expert is right."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from deferkit.data.loader import Batch
from deferkit.losses.staged import expert_log_loss
from deferkit.modules.base import StageModule
from deferkit.modules.optimisation import Optimisation


class ExpertModule(StageModule):
    """The validation cost is the log loss, so one fit serves any classifier and any deferral cost.

    `predict` gives the probability that each expert is right.

    Args:
        rejector: Takes a batch of inputs to a logit for each expert.
        optimisation: The learning rate, weight decay and warm-up.
        optimizer: As for `StageModule`.
        scheduler: As for `Optimisation`.
    """

    trains_rejector = True

    def __init__(
        self,
        rejector: nn.Module,
        optimisation: Optimisation | None = None,
        *,
        lr: float | None = None,
        optimizer: Any = None,
        scheduler: Any = None,
    ) -> None:
        super().__init__(optimisation, lr=lr, optimizer=optimizer, scheduler=scheduler)
        self.rejector = rejector

    def forward(self, inputs: Tensor) -> Tensor:
        return self.rejector(inputs).float().sigmoid()

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self(Batch.inputs_of(batch))

    def per_case_loss(self, batch: Batch) -> Tensor:
        logits = self.output_of(self.rejector, batch).float()
        return expert_log_loss(logits, batch.correct, batch.observed)

    def validation_outputs(self, batch: Batch) -> tuple[Tensor, ...]:
        return self.per_case_loss(batch), batch.observed

    def validation_cost(self, *outputs: np.ndarray) -> float | None:
        losses, observed = outputs
        return float(losses.sum() / observed.sum()) if observed.any() else None
