"""A classifier and a rejector trained together on a deferral loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.data.loader import Batch
from deferkit.deferral.rule import Rule, Verdicts
from deferkit.losses import DeferralLoss
from deferkit.metrics.selection import CaseCosts
from deferkit.modules.base import Optimisation, StageModule


class JointModule(StageModule):
    """The validation cost is the team's, under `rule`: with plain costs, its error rate.

    `usual_accuracy` is a guess at each expert's accuracy, for when validation has few answers.
    """

    def __init__(
        self,
        classifier: nn.Module,
        rejector: nn.Module,
        loss: DeferralLoss,
        optimisation: Optimisation | None = None,
        rule: Rule | None = None,
        usual_accuracy: tuple[float, ...] = (0.5,),
    ) -> None:
        super().__init__(optimisation)
        self.classifier, self.rejector, self.loss = classifier, rejector, loss
        self.rule = rule or Rule()
        self.usual_accuracy = usual_accuracy

    def forward(self, inputs: Tensor) -> Verdicts[Tensor]:
        return self._verdicts(self.classifier(inputs), self.rejector(inputs))

    def per_case_loss(self, batch: Batch) -> Tensor:
        logits = torch.cat([self.classifier(batch.inputs), self.rejector(batch.inputs)], dim=1)
        return self.loss(
            logits, batch.labels, batch.correct, batch.observed, batch.answers, reduction="none"
        )

    def validation_outputs(self, batch: Batch) -> tuple[Tensor, ...]:
        class_logits = self.classifier(batch.inputs)
        self._classes = class_logits.shape[1]
        verdicts = self._verdicts(class_logits, self.rejector(batch.inputs))
        feedback = batch.correct, batch.observed, batch.answers
        return batch.labels, verdicts.prediction, verdicts.gain.float(), *feedback

    def validation_cost(self, *outputs: np.ndarray) -> float:
        labels, predictions, gain, correct, observed, answers = outputs
        usual = np.broadcast_to(self.usual_accuracy, gain.shape[1])
        costs = CaseCosts.of(
            self.rule.costs, self._classes, labels, predictions, (correct, observed, answers), usual
        )
        return costs.mean(self.rule.route(gain))

    def settings(self) -> list[Any]:
        return [*super().settings(), self.loss, self.rule, self.usual_accuracy]

    def _verdicts(self, class_logits: Tensor, defer_logits: Tensor) -> Verdicts[Tensor]:
        return self.rule.verdicts(self.loss.beliefs(class_logits.float(), defer_logits.float()))
