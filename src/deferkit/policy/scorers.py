"""Scorers: trained networks that give beliefs about each case."""

from typing import Any

import torch
from torch import Tensor, nn

from deferkit.core.task import Task
from deferkit.deferral.expert_head import ExpertHead
from deferkit.deferral.summariser import CaseSummariser
from deferkit.losses import Beliefs, DeferralLoss
from deferkit.networks import Architecture


class Scorer(nn.Module):
    """`parts` are the annotated arguments of the subclass. They are stored to rebuild it."""

    def __init__(self, task: Task, **parts: Any) -> None:
        super().__init__()
        self.task = task
        self.parts = parts

    def forward(self, inputs: Tensor) -> Beliefs:
        raise NotImplementedError

    def parameter_counts(self) -> dict[str, int]:
        def count(name: str) -> int:
            return sum(p.numel() for key, p in self.named_parameters() if key.startswith(name))

        return {name: count(name) for name in ("classifier", "rejector")}


class JointScorer(Scorer):
    """A classifier and a rejector whose logits are read as their loss reads them."""

    def __init__(
        self, task: Task, model: Architecture, rejector: Architecture, loss: DeferralLoss
    ) -> None:
        super().__init__(task, model=model, rejector=rejector, loss=loss)
        self.classifier, self.rejector = model.classifier(task), rejector.rejector(task)
        self.loss = loss

    def forward(self, inputs: Tensor) -> Beliefs:
        return self.loss.beliefs(self.classifier(inputs), self.rejector(inputs))


class StagedScorer(Scorer):
    """The rejector gives the chance that each expert is right."""

    def __init__(self, task: Task, model: Architecture, rejector: Architecture) -> None:
        super().__init__(task, model=model, rejector=rejector)
        self.classifier, self.rejector = model.classifier(task), rejector.rejector(task)

    def forward(self, inputs: Tensor) -> Beliefs:
        return Beliefs(self.classifier(inputs).softmax(dim=1), self.rejector(inputs).sigmoid())


class GateScorer(StagedScorer):
    """The rejector gives the chance that the case should be deferred."""

    def forward(self, inputs: Tensor) -> Beliefs:
        gate = self.rejector(inputs).sigmoid() - 0.5
        return Beliefs(self.classifier(inputs).softmax(dim=1), preference=gate)


class ConfidenceScorer(Scorer):
    """Each expert is credited with the same accuracy on every case."""

    def __init__(self, task: Task, model: Architecture, accuracy: tuple[float, ...]) -> None:
        super().__init__(task, model=model, accuracy=accuracy)
        self.classifier = model.classifier(task)
        self.accuracy = accuracy

    def forward(self, inputs: Tensor) -> Beliefs:
        classes = self.classifier(inputs).softmax(dim=1)
        return Beliefs(classes, torch.ones_like(classes[:, :1]) * classes.new_tensor(self.accuracy))


class LabelAwareScorer(Scorer):
    """q(x) = Σ_y p(y | x)·a(x, y)."""

    def __init__(self, task: Task, model: Architecture, sizes: tuple[int, int, int, int]) -> None:
        super().__init__(task, model=model, sizes=sizes)
        self.classifier = model.classifier(task)
        # `lens` is the name under which a policy file stores it.
        self.lens = CaseSummariser(sizes)
        experts, width = len(task.experts), sum(self.lens.block_widths(len(task.classes)))
        self.head = ExpertHead(torch.zeros(experts, width), torch.zeros(experts, width, width))

    def forward(self, inputs: Tensor) -> Beliefs:
        return self.head(self.lens(self.classifier, inputs))
