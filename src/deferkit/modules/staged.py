"""Staged learning in one fit."""

from typing import Any

from torch import nn

from deferkit.core.errors import require
from deferkit.deferral.rule import Rule
from deferkit.losses.staged import StagedLoss
from deferkit.modules.joint import JointModule
from deferkit.modules.optimisation import Optimisation


class StagedModule(JointModule):
    """A classifier on all cases, and a rejector that predicts whether the expert is right.

    Neither objective depends on the other network, so each step trains both. A case is deferred
    when the rejector's probability exceeds the classifier's confidence plus the deferral cost. It
    logs and predicts as `JointModule` does.

    Args:
        classifier: Takes a batch of inputs to (N, K) logits.
        rejector: Takes the same batch to a logit for each expert.

    Example:
        >>> import torch
        >>> module = StagedModule(nn.Linear(3, 4), nn.Linear(3, 1), lr=0.01)
        >>> inputs = torch.ones(5, 3)
        >>> module(inputs).expert_confidence.equal(module.rejector(inputs).sigmoid())
        True
    """

    def __init__(
        self,
        classifier: nn.Module,
        rejector: nn.Module,
        optimisation: Optimisation | None = None,
        rule: Rule | None = None,
        usual_accuracy: tuple[float, ...] = (0.5,),
        *,
        lr: float | None = None,
        optimizer: Any = None,
        scheduler: Any = None,
    ) -> None:
        require(rejector is not None, "Staged learning needs a separate rejector network.")
        super().__init__(
            classifier,
            rejector,
            StagedLoss(),
            optimisation,
            rule,
            usual_accuracy,
            lr=lr,
            optimizer=optimizer,
            scheduler=scheduler,
        )
