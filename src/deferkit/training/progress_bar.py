"""A progress bar on standard error that names the stage."""

import time
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from deferkit.core.errors import log
from deferkit.report.wording import counted

_SECONDS_BETWEEN_REDRAWS = 0.2
_SECONDS_BETWEEN_LOG_LINES = 30.0


class StageProgress(Callback):
    """In a log file there is no bar: a line now and then, and one at the end."""

    def __init__(self, name: str, monitor: str = "validation_cost") -> None:
        self._name, self._monitor = name, monitor
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._live = self._bar.console.is_terminal
        self._pause = _SECONDS_BETWEEN_REDRAWS if self._live else _SECONDS_BETWEEN_LOG_LINES

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = self._shown = time.monotonic()
        if trainer.current_epoch:
            log.info(f"{self._name}: resuming after epoch {trainer.current_epoch}")
        self._task = self._bar.add_task(self._name, total=trainer.max_epochs)
        if self._live:
            self._bar.start()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if time.monotonic() - self._shown < self._pause:
            return
        self._shown = time.monotonic()
        loss = outputs.get("loss") if isinstance(outputs, dict) else outputs
        text = f"{self._name}: epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
        text += self._figures(trainer, loss)
        if self._live:
            done = trainer.current_epoch + (batch_idx + 1) / trainer.num_training_batches
            self._bar.update(self._task, description=text, completed=done, refresh=True)
        else:
            log.info(text)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close()
        seconds = time.monotonic() - self._started
        done, planned = trainer.current_epoch, trainer.max_epochs
        early = "" if done == planned else f", stopped early of {planned}"
        epochs = counted(done, "epoch")
        log.info(f"{self._name}: {epochs} in {seconds:.1f} s{early}{self._figures(trainer)}")

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._close()

    def _figures(self, trainer: Trainer, loss: Any = None) -> str:
        """The loss of this batch or else of the last epoch, and the latest validation metric."""
        logged = trainer.callback_metrics
        metrics = {"loss": logged.get("train_loss") if loss is None else loss}
        metrics[self._monitor.replace("_", " ")] = logged.get(self._monitor)
        return "".join(
            f", {k} {float(v.detach()):.3g}" for k, v in metrics.items() if v is not None
        )

    def _close(self) -> None:
        if self._live:
            self._bar.stop()
