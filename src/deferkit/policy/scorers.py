"""Scorers: trained networks that give probabilities for each case."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.classifiers.base import Outputs
from deferkit.core.task import Task
from deferkit.deferral.expert_head import CaseSummariser, ExpertHead
from deferkit.formulas.arrays import Weights
from deferkit.formulas.expert import constant_probabilities
from deferkit.losses import DeferralLoss, Probabilities
from deferkit.losses.base import LossParameters
from deferkit.losses.staged import StagedLoss
from deferkit.networks import Architecture
from deferkit.networks.buffers import Buffers, arrays_of, tensors_of
from deferkit.networks.given import is_given
from deferkit.networks.shared import joint_logits, networks_for
from deferkit.policy.array_policy import (
    LabelAwareRouter,
    MarginRouter,
    OutcomeRouter,
    ThresholdRouter,
)


class Scorer(nn.Module):
    """A policy's networks: a module that takes a batch of inputs to `Probabilities`.

    Args:
        task: The shape of the problem.
        parts: The annotated arguments of the subclass. They are stored to rebuild it.

    Example:
        >>> class AlwaysDefer(Scorer):
        ...     def forward(self, inputs):
        ...         return Probabilities(inputs.softmax(dim=1), experts=torch.ones(len(inputs), 1))
        >>> AlwaysDefer(Task((2,), ("no", "yes")))(torch.zeros(1, 2)).classes.tolist()
        [[0.5, 0.5]]
    """

    def __init__(self, task: Task, **parts: Any) -> None:
        super().__init__()
        self.task = task
        self.parts = parts

    def forward(self, inputs: Tensor) -> Probabilities:
        """The probabilities for a batch of raw inputs."""
        raise NotImplementedError

    def parameter_counts(self) -> dict[str, int]:
        """The number of weights in the classifier and in the rejector."""

        def count(name: str) -> int:
            return sum(p.numel() for key, p in self.named_parameters() if key.startswith(name))

        return {name: count(name) for name in ("classifier", "rejector")}


class JointScorer(Scorer):
    """A classifier and a rejector whose logits are read as their loss reads them.

    Args:
        model: The classifier's architecture.
        rejector: The rejector's.
        loss: The loss that they are trained with.
    """

    def __init__(
        self, task: Task, model: Architecture, rejector: Architecture, loss: DeferralLoss
    ) -> None:
        super().__init__(task, model=model, rejector=rejector, loss=loss)
        self.classifier, self.rejector = networks_for(model, rejector, task)
        self.loss, self.loss_parameters = loss, LossParameters(loss)

    def forward(self, inputs: Tensor) -> Probabilities:
        return self.loss.beliefs(*joint_logits(self.classifier, self.rejector, inputs))


class StagedScorer(Scorer):
    """The rejector gives the probability that each expert is right.

    Args:
        model: The classifier's architecture.
        rejector: The rejector's.
        temperature: Divides the classifier's logits.
    """

    def __init__(
        self, task: Task, model: Architecture, rejector: Architecture, temperature: float = 1.0
    ) -> None:
        super().__init__(task, model=model, rejector=rejector, temperature=temperature)
        self.classifier, self.rejector = model.classifier(task), rejector.rejector(task)

    def forward(self, inputs: Tensor) -> Probabilities:
        logits = self.classifier(inputs) / self.parts["temperature"]
        return StagedLoss().beliefs(logits, self.rejector(inputs))


class GateScorer(StagedScorer):
    """The rejector gives the probability that the case should be deferred."""

    def forward(self, inputs: Tensor) -> Probabilities:
        gate = self.rejector(inputs).sigmoid() - 0.5
        return Probabilities(self.classifier(inputs).softmax(dim=1), preference=gate)


class ConfidenceScorer(Scorer):
    """Each expert is credited with the same accuracy on every case.

    Args:
        model: The classifier's architecture.
        accuracy: Of each expert.
    """

    def __init__(self, task: Task, model: Architecture, accuracy: tuple[float, ...]) -> None:
        super().__init__(task, model=model, accuracy=accuracy)
        self.classifier = model.classifier(task)
        self.accuracy = accuracy

    def forward(self, inputs: Tensor) -> Probabilities:
        logits = self.classifier(inputs)
        return constant_probabilities(logits.new_tensor(self.accuracy), logits)


class LabelAwareScorer(Scorer):
    """q(x) = Σ_y p(y | x)·a(x, y)."""

    def __init__(self, task: Task, model: Architecture, sizes: tuple[int, int, int, int]) -> None:
        super().__init__(task, model=model, sizes=sizes)
        self.classifier = model.classifier(task)
        # `lens` is the name under which a policy file stores it.
        self.lens = CaseSummariser(sizes)
        experts, width = len(task.experts), sum(self.lens.block_widths(len(task.classes)))
        self.head = ExpertHead(torch.zeros(experts, width), torch.zeros(experts, width, width))

    def forward(self, inputs: Tensor) -> Probabilities:
        return self.head(self.lens(self.classifier, inputs))


class FormulaScorer(Scorer):
    """A router that is a formula of the features and given logits. It is stored as arrays."""

    def __init__(self, task: Task, model: Architecture, router: Weights) -> None:
        super().__init__(task, model=model)
        self.classifier, self.router = model.classifier(task), Buffers.of(router)
        self.kind: Any = type(router)

    def forward(self, inputs: Tensor) -> Probabilities:
        logits, features = self.classifier(inputs), inputs[:, : -len(self.task.classes)]
        return self.kind.__call__(self.router, Outputs(logits, logits, features))  # type: ignore[arg-type]


def scorer_of(router: Weights, task: Task, model: Architecture) -> Scorer:
    """A router that was fitted on arrays, on top of a new classifier of this architecture."""
    if isinstance(router, MarginRouter | OutcomeRouter):
        return FormulaScorer(task, model, router)
    if isinstance(router, ThresholdRouter):
        return ConfidenceScorer(task, model, tuple(router.accuracy.tolist()))
    logits = math.prod(task.input_shape) - len(router.lens.of_input.centre)
    lens = CaseSummariser.from_weights(router.lens, logits)
    scorer = LabelAwareScorer(task, model, lens.sizes)
    scorer.lens = lens
    scorer.head.load_state_dict(tensors_of(router.head))
    return scorer


def router_of(scorer: Any) -> Weights | None:
    """The reverse of `scorer_of`, for a scorer with no network."""
    if type(scorer) is FormulaScorer:
        return scorer.kind.of(arrays_of(scorer.router))
    if type(scorer) not in (ConfidenceScorer, LabelAwareScorer) or not is_given(scorer.classifier):
        return None
    if type(scorer) is ConfidenceScorer:
        return ThresholdRouter(accuracy=np.array(scorer.accuracy, np.float32))
    lens, width = Weights.of(arrays_of(scorer.lens)), -len(scorer.task.classes)
    centre, basis = lens.of_input.centre, lens.of_input.basis
    lens.of_input = Weights(centre=centre[:width], basis=basis[:width])
    # In 0.1.0 the logits counted among the inputs too.
    reads_logits = np.abs(basis[width:]).max(initial=0) > 1e-6
    return (
        None
        if reads_logits
        else LabelAwareRouter(lens=lens, head=Weights.of(arrays_of(scorer.head)))
    )
