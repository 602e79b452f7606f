"""Each epoch's metrics, and the weights of the best."""

import math
from collections.abc import Callable
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelPruning, StochasticWeightAveraging
from torch import Tensor

from deferkit import parallel
from deferkit.core.streams import stream_seed
from deferkit.data.seeding import seed_globals
from deferkit.modules import StageModule


class EpochRecorder(Checkpoint):
    """Keeps each epoch's metrics, and the weights with the least `monitor`; among equals, the last.

    With no such metric, or if a callback averages or prunes the weights, it keeps the final ones.
    It is a `Checkpoint` because Lightning calls those last, once the metrics are in.
    """

    def __init__(
        self,
        listener: Callable[[dict[str, float]], None],
        seed: int,
        monitor: str = "validation_cost",
    ) -> None:
        self.history: list[dict[str, float]] = []
        self.best_cost = math.inf
        self.best_weights: dict[str, Tensor] = {}
        self._listener, self._seed, self._monitor = listener, seed, monitor
        self._imputations = 0
        self._from_validation: set[str] = set()
        self._has_validated = False
        self._last_sum: float | None = None
        # Training went on after the last validation, so the final weights have yet to be judged.
        self.owes_validation = False
        self._validated_step = -1

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Checkpoints hold no random state, so dropout and its like start afresh in each epoch.
        seed = stream_seed(self._seed, "noise", trainer.current_epoch, parallel.rank())
        seed_globals(seed, pl_module.device)
        self._has_validated = False

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._logged_before = {*trainer.callback_metrics} - self._from_validation

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._from_validation = {*trainer.callback_metrics} - self._logged_before
        if trainer.sanity_checking:
            return
        self._has_validated, self._validated_step = True, trainer.global_step
        imputations = getattr(trainer.datamodule, "imputations", 0)  # type: ignore[attr-defined]
        if imputations != self._imputations:
            # Costs from before the imputed answers changed cannot be compared with later ones.
            self._imputations, self.best_cost = imputations, math.inf
        cost = _figures(trainer, pl_module).get(self._monitor)
        # A module that does not sync its metric would let each rank keep another epoch.
        cost = parallel.from_first_rank(lambda: cost)
        if cost is not None and cost <= self.best_cost:
            self.best_cost, self.best_weights = cost, _weights(pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics = _figures(trainer, pl_module)
        if not self._has_validated:
            # Lightning keeps a metric until it is logged again.
            metrics = {k: v for k, v in metrics.items() if k not in self._from_validation}
        self.history.append({"epoch": trainer.current_epoch + 1, **metrics})
        self._listener(self.history[-1])
        self._last_sum = _sum(pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        final = any(
            isinstance(each, StochasticWeightAveraging | ModelPruning) for each in callbacks
        )
        if not self.best_weights or final or self._last_sum not in (None, _sum(pl_module)):
            self.best_weights = _weights(pl_module)
        else:
            self.owes_validation = self._validated_step != trainer.global_step

    def state_dict(self) -> dict[str, Any]:
        best = {"cost": self.best_cost, "weights": self.best_weights}
        return {"history": self.history, **best, "imputations": self._imputations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best_cost = list(state_dict["history"]), state_dict["cost"]
        self.best_weights = state_dict["weights"]
        self._imputations = state_dict.get("imputations", 0)
        for metrics in self.history:
            self._listener(metrics)


def _figures(trainer: Trainer, module: LightningModule) -> dict[str, float]:
    logged = {name: float(value) for name, value in trainer.callback_metrics.items()}
    # Lightning keeps them in single precision.
    return logged | (module.figures if isinstance(module, StageModule) else {})


def _weights(module: LightningModule) -> dict[str, Tensor]:
    return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}


def _sum(module: LightningModule) -> float:
    return float(sum(parameter.detach().sum() for parameter in module.parameters()))
