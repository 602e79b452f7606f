"""The Trainer that fits a stage."""

import logging
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor

from deferkit import parallel
from deferkit.core.hardware import Hardware
from deferkit.core.hashing import digest
from deferkit.core.records import StageRow
from deferkit.training.allocator import keeping_freed_memory
from deferkit.training.devices import device_for, precision_for, trainer_arguments
from deferkit.training.progress import StageProgress
from deferkit.training.recorder import EpochRecorder
from deferkit.training.stage import Stage

EpochListener = Callable[[str, dict[str, float]], None]


class Fitter:
    """Trains stages in memory, and leaves each module with the weights of its best epoch.

    A shared stage is trained once, however often it is asked for. `stages` and `seconds` log the
    work done.

    Args:
        hardware: Where to train.
        listener: Called on rank 0 with the stage's name and each epoch's figures.

    Example:
        >>> from deferkit.data import DeferralDataModule, Interval
        >>> from deferkit.modules import ClassifierModule
        >>> data = DeferralDataModule(Interval(cases=100).load(0))
        >>> fitter = Fitter(Hardware(progress=False))
        >>> fitter.fit(Stage("line", ClassifierModule(torch.nn.Linear(1, 2)), data, epochs=2))
        >>> fitter.stages
        [{'name': 'line', 'epochs': 2, 'planned_epochs': 2}]
    """

    def __init__(self, hardware: Hardware, listener: EpochListener | None = None) -> None:
        self.hardware = hardware
        self.device = device_for(hardware)
        self.stages: list[StageRow] = []
        self.seconds: dict[str, float] = {}
        self._listener = listener
        self._trained: dict[str, dict[str, Tensor]] = {}

    def fit(self, stage: Stage) -> None:
        # A classifier that was given has nothing to learn.
        if not any(parameter.requires_grad for parameter in stage.module.parameters()):
            return
        key, started = self._key(stage), time.monotonic()
        weights = self._trained.get(key)
        if weights is None:
            recorder = EpochRecorder(lambda figures: self._hear(stage, figures), stage.data.seed)
            self._complete(stage, key, recorder)
            weights, epochs = recorder.best_weights, len(recorder.history)
            self.stages.append(
                StageRow(name=stage.name, epochs=epochs, planned_epochs=stage.epochs)
            )
            self.seconds[stage.name] = time.monotonic() - started
        if stage.shared:
            self._trained[key] = weights
        stage.module.load_state_dict(weights)
        stage.module.zero_grad()

    def _key(self, stage: Stage) -> str:
        machine = [self.device.type, precision_for(self.hardware, self.device)]
        # Two stages that promise nothing may differ in a way that only their order shows.
        place = None if stage.shared else len(self.stages)
        return digest([stage.fingerprint(), machine, parallel.world_size(), place])

    def _complete(self, stage: Stage, key: str, recorder: EpochRecorder) -> None:
        self._train(stage, [recorder])

    def _train(
        self,
        stage: Stage,
        callbacks: list[Callback],
        plugins: Sequence[Any] = (),
        resume_from: str | None = None,
    ) -> None:
        arguments = trainer_arguments(self.hardware, self.device)
        arguments["plugins"] += plugins
        callbacks = [_LeaveSigtermAlone(), *stage.callbacks, *callbacks]
        if self.hardware.progress and parallel.rank() == 0:
            callbacks.append(StageProgress(stage.name))
        large_steps = self.device.type == "cpu" and len(stage.data.task.input_shape) == 3
        with _contained(), keeping_freed_memory() if large_steps else nullcontext():
            trainer = Trainer(
                max_epochs=stage.epochs,
                callbacks=callbacks,
                logger=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                num_sanity_val_steps=0,
                **arguments,
            )
            stage.module.train()
            trainer.fit(
                stage.module, datamodule=stage.data, ckpt_path=resume_from, weights_only=True
            )

    def _hear(self, stage: Stage, figures: dict[str, float]) -> None:
        if self._listener and parallel.rank() == 0:
            self._listener(stage.name, figures)


class _LeaveSigtermAlone(Callback):
    """Lightning would answer SIGTERM by exiting with status 0, before Slurm can requeue."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)


@contextmanager
def _contained() -> Iterator[None]:
    """Hide Lightning's banners, and keep a fit from changing the caller's state."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    on_interrupt = signal.getsignal(signal.SIGINT)
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", module=r"(pytorch_lightning|lightning_fabric)\.")
            yield
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        # Lightning answers Ctrl-C by ignoring any more of them and exiting.
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
