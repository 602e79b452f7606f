"""Each epoch's figures, and the weights of the best."""

from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint
from torch import Tensor

from deferkit import parallel
from deferkit.core.streams import stream_seed
from deferkit.modules import StageModule


class EpochRecorder(Checkpoint):
    """Keeps each epoch's figures, and the weights of the best; among equals, of the latest.

    It is a `Checkpoint` because Lightning calls those last, once the epoch's figures are in.
    """

    def __init__(self, listener: Callable[[dict[str, float]], None], seed: int) -> None:
        self.history: list[dict[str, float]] = []
        self.best_cost = float("inf")
        self.best_weights: dict[str, Tensor] = {}
        self._listener, self._seed = listener, seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Checkpoints hold no random state, so dropout and its like start afresh in each epoch.
        seed = stream_seed(self._seed, "noise", trainer.current_epoch, parallel.rank())
        torch.default_generator.manual_seed(seed)
        if pl_module.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        figures = {name: float(value) for name, value in trainer.callback_metrics.items()}
        assert isinstance(pl_module, StageModule)
        figures = {"epoch": trainer.current_epoch + 1, **figures, **pl_module.figures}
        self.history.append(figures)
        self._listener(figures)
        cost = figures.get("validation_cost", self.best_cost)
        if cost <= self.best_cost:
            weights = pl_module.state_dict()
            self.best_cost = cost
            self.best_weights = {
                name: value.to("cpu", copy=True) for name, value in weights.items()
            }

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "cost": self.best_cost, "weights": self.best_weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best_cost = list(state_dict["history"]), state_dict["cost"]
        self.best_weights = state_dict["weights"]
        for figures in self.history:
            self._listener(figures)
