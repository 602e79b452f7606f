"""Refusing a callback or scheduler that watches a figure which a stage never logs."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from deferkit.core.errors import require
from deferkit.modules import ClassifierModule, ExpertModule, JointModule, TriageModule

# What any other module logs cannot be known.
OWN_MODULES = ClassifierModule, ExpertModule, JointModule, TriageModule
_AT_THE_END_OF_AN_EPOCH = {"train_loss", "learning_rate"}
_IN_SOME_STAGES = {
    "validation_cost",
    "validation_loss",
    "team_accuracy",
    "coverage",
    "classifier_accuracy",
    "answers_used",
    "disagreement",
}


class MonitorCheck(Callback):
    """Lightning passes over a misspelt name if `strict=False`, and else ends in a traceback."""

    def __init__(self, stage: str) -> None:
        self._stage, self._has_validated = stage, False

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._has_validated:
            return
        logged = {*trainer.callback_metrics, *_AT_THE_END_OF_AN_EPOCH}
        watchers: list[Any] = [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]
        for watcher in [*watchers, *trainer.lr_scheduler_configs]:
            name, is_strict = getattr(watcher, "monitor", None), getattr(watcher, "strict", True)
            require(
                name in (None, "step", "epoch", *logged, *(() if is_strict else _IN_SOME_STAGES)),
                f"monitor is {name}, which the stage {self._stage} does not log. Choose from "
                f"{', '.join(sorted(logged))}.",
            )
