"""A classifier and a rejector trained together on a deferral loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.core.cases import KEPT
from deferkit.core.errors import require
from deferkit.core.task import Costs
from deferkit.data.loader import Batch
from deferkit.deferral.rule import Rule, Verdicts
from deferkit.losses import DeferralLoss
from deferkit.metrics.selection import CaseCosts
from deferkit.modules.base import StageModule
from deferkit.modules.optimisation import Optimisation
from deferkit.networks.inference import require_width


class JointModule(StageModule):
    """The validation cost is the team's, under `rule`: with plain costs, its error rate.

    It also logs `team_accuracy` and `coverage`. `predict` gives a dict for each batch, with
    `prediction`, `defer`, `expert` (−1 if kept) and the other `Verdicts`.

    Args:
        classifier: Takes a batch of inputs to (N, K) logits.
        rejector: Takes the same batch to a logit for each expert.
        loss: The deferral loss.
        optimisation: The learning rate, weight decay and warm-up.
        rule: The fees and limits. `predict` applies a limit to each batch.
        usual_accuracy: A guess at each expert's accuracy, for when validation has few answers.
        optimizer: As for `StageModule`.
        scheduler: As for `Optimisation`.

    Example:
        >>> from deferkit.losses import CrossEntropyLoss
        >>> module = JointModule(nn.Linear(3, 4), nn.Linear(3, 1), CrossEntropyLoss())
        >>> module.predict_step(torch.zeros(5, 3), 0)["defer"].shape
        torch.Size([5])
    """

    def __init__(
        self,
        classifier: nn.Module,
        rejector: nn.Module,
        loss: DeferralLoss,
        optimisation: Optimisation | None = None,
        rule: Rule | None = None,
        usual_accuracy: tuple[float, ...] = (0.5,),
        *,
        optimizer: Any = None,
        scheduler: Any = None,
    ) -> None:
        super().__init__(optimisation, optimizer=optimizer, scheduler=scheduler)
        require(
            hasattr(loss, "beliefs"),
            f"{type(loss).__name__} is no deferral loss. Take one from deferkit.losses.",
        )
        self.classifier, self.rejector, self.loss = classifier, rejector, loss
        self.rule = rule or Rule()
        self.usual_accuracy = usual_accuracy

    def forward(self, inputs: Tensor) -> Verdicts[Tensor]:
        return self._verdicts(self.classifier(inputs), self.rejector(inputs))

    def predict_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> dict[str, Tensor]:
        verdicts = self(Batch.inputs_of(batch))
        assigned = self.rule.route(verdicts.gain.detach().cpu().numpy())
        expert = torch.as_tensor(assigned, device=verdicts.gain.device)
        return {**verdicts._asdict(), "defer": expert != KEPT, "expert": expert}

    def per_case_loss(self, batch: Batch) -> Tensor:
        logits = torch.cat(self._logits(batch), dim=1)
        return self.loss(
            logits, batch.labels, batch.correct, batch.observed, batch.answers, reduction="none"
        )

    def validation_outputs(self, batch: Batch) -> tuple[Tensor, ...]:
        class_logits, defer_logits = self._logits(batch)
        self._classes = class_logits.shape[1]
        verdicts = self._verdicts(class_logits, defer_logits)
        feedback = batch.correct, batch.observed, batch.answers
        return batch.labels, verdicts.prediction, verdicts.gain.float(), *feedback

    def validation_cost(self, *outputs: np.ndarray) -> float | None:
        if self._would_be_a_guessed_test(outputs[2], outputs[4]):
            return None
        return self._cost(self.rule.costs, *outputs)

    def other_figures(self, *outputs: np.ndarray) -> dict[str, float]:
        labels, predictions, gain, _, observed, _ = outputs
        figures = {
            "classifier_accuracy": float((predictions == labels).mean()),
            "coverage": float((self.rule.route(gain) == KEPT).mean()),
        }
        if observed.any() and not self._would_be_a_guessed_test(gain, observed):
            figures["team_accuracy"] = 1 - self._cost(Costs(), *outputs)
        return figures

    def settings(self) -> list[Any]:
        return [*super().settings(), self.loss, self.rule, self.usual_accuracy]

    def _logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        logits = self.output_of(self.classifier, batch), self.output_of(self.rejector, batch)
        if task := getattr(getattr(self._trainer, "datamodule", None), "task", None):
            require_width("classifier", logits[0].shape, len(task.classes))
            require_width("rejector", logits[1].shape, len(task.experts))
        return logits

    def _would_be_a_guessed_test(self, gain: np.ndarray, observed: np.ndarray) -> bool:
        """A guess at the expert's accuracy may choose an epoch, but is no test result."""
        if not (self._trainer and self._trainer.testing):
            return False
        assigned = self.rule.route(gain)
        deferred = assigned != KEPT
        return not (observed.any() and observed[deferred, assigned[deferred]].all())

    def _cost(self, costs: Costs, *outputs: np.ndarray) -> float:
        labels, predictions, gain, correct, observed, answers = outputs
        usual = np.broadcast_to(self.usual_accuracy, gain.shape[1])
        feedback = correct, observed, answers
        by_case = CaseCosts.of(costs, self._classes, labels, predictions, feedback, usual)
        return by_case.mean(self.rule.route(gain))

    def _verdicts(self, class_logits: Tensor, defer_logits: Tensor) -> Verdicts[Tensor]:
        return self.rule.verdicts(self.loss.beliefs(class_logits.float(), defer_logits.float()))
