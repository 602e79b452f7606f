"""A stage is one objective, one LightningModule and one fresh Trainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule

from deferkit.core.code_digests import own_digest, targets_in, users_digest
from deferkit.core.components import describe, target_of
from deferkit.core.hashing import array_digest
from deferkit.data.datamodule import DeferralDataModule


@dataclass(frozen=True)
class Stage:
    """One fit of a method. Afterwards the module holds the weights of its best epoch.

    Args:
        name: Shown in the progress bar and the logs.
        module: What to train: one of deferkit's, or any LightningModule.
        data: A `view` of the setup's data, or its `as_pairs` for batches of (inputs, labels).
        epochs: How long.
        callbacks: Lightning callbacks for this stage alone.
        shared: A promise that the module's `settings` list all that the fit depends on, besides
            the data, the networks and their code. Other runs may then reuse the result.
        monitor: The logged metric that is least in the best epoch. Without it, the last is kept.
    """

    name: str
    module: LightningModule
    data: DeferralDataModule
    epochs: int
    callbacks: Sequence[Callback] = ()
    shared: bool = False
    monitor: str = "validation_cost"

    def fingerprint(self) -> list[Any]:
        """What the result depends on, apart from the machine and the callbacks."""
        layers = [
            {"_target_": target_of(type(layer)), **_plain_attributes(layer)}
            for layer in self.module.modules()
        ]
        described = [
            layers,
            repr(self.module),
            describe(getattr(self.module, "settings", list)()),
            self.monitor,
        ]
        weights = [
            value.detach().cpu().flatten().view(torch.uint8).numpy()
            for value in self.module.state_dict().values()
        ]
        code = [own_digest(), users_digest(targets_in(described))]
        return [code, described, array_digest(*weights), self.data.fingerprint(), self.epochs]


def _plain_attributes(layer: torch.nn.Module) -> dict[str, Any]:
    kept = {name: v for name, v in vars(layer).items() if name[0] != "_" and name != "training"}
    return {
        name: value
        for name, value in kept.items()
        if isinstance(value, int | float | str) or name == "description"
    }
