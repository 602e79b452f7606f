"""The Lightning callback that runs the query loop between epochs."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from pytorch_lightning import LightningModule, Trainer
from torch import nn

from deferkit import parallel
from deferkit.active.training_outputs import TrainingOutputs
from deferkit.core.errors import require
from deferkit.core.hashing import array_digest, digest
from deferkit.core.task import Costs
from deferkit.data.datamodule import DeferralDataModule
from deferkit.data.lightning_packages import Callback
from deferkit.data.short_epochs import served_batches
from deferkit.data.spawning import ReturnsState, return_to_parent
from deferkit.data.wrapped_datamodule import deferral_datamodule
from deferkit.deferral.answers_file import AnswersFile
from deferkit.deferral.blend import expert_model_of, fit_blend
from deferkit.deferral.function_oracle import FunctionOracle
from deferkit.deferral.ledger import Oracle
from deferkit.deferral.pool_view import PoolView
from deferkit.deferral.query_loop import QueryLoop
from deferkit.deferral.rule import Rule
from deferkit.deferral.strategies.base import QueryStrategy
from deferkit.deferral.strategies.dod import DoD
from deferkit.modules import JointModule
from deferkit.networks.inference import on_arrays


class QueryCallback(ReturnsState, Callback):
    """Between epochs, asks about chosen cases and imputes an answer for all the others.

    It looks at the pool through the module's `classifier` as it stands. It asks one small batch
    before the first epoch. After each epoch it asks one round, or as many as it takes to spend the
    budget while there is still time to learn from the answers. `rounds` holds the answers used and
    the fraction of the pool in disagreement after each.

    Your own DataModule or DataLoaders are wrapped in a `DeferralDataModule`, which becomes
    `trainer.datamodule`.

    Args:
        oracle: A function from positions in the training set to the expert's answers, or an
            `Oracle`. For a team, the function is also given whom to ask about each. By default,
            the DataModule's expert is asked.
        strategy: How to choose the questions, by default `DoD()`.
        budget: The most answers that the ledger may come to hold.
        start_epoch: Questions begin once so many epochs are done; with 0, before the first.
        rule: The costs and limits under which cases will be routed. By default, the module's.
        view: A fixed view of the pool to look through instead. Nothing is then imputed.
        answers_file: Where each answer is written as it arrives, for this fit and later ones. By
            default a function's go to a file under `.calls/`, from which a fit that broke off
            goes on, however old its last checkpoint is.
        keep_answers: Whether the stored answers still stand, although the function was edited.

    Example:
        >>> from deferkit import IntervalDataModule
        >>> data = IntervalDataModule(cases=200, label_fraction=0)
        >>> module = JointModule(nn.Linear(1, 2), nn.Linear(1, 1))
        >>> queries = QueryCallback(strategy=DoD(), budget=20)
        >>> quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
        >>> Trainer(max_epochs=2, callbacks=[queries], **quiet).fit(module, datamodule=data)
        >>> len(data.ledger)
        20
    """

    def __init__(
        self,
        oracle: Oracle | Callable[..., Any] | None = None,
        strategy: QueryStrategy | None = None,
        budget: int = 50,
        *,
        start_epoch: int = 0,
        rule: Rule | None = None,
        view: PoolView | None = None,
        answers_file: str | PathLike[str] | None = None,
        keep_answers: bool = False,
    ) -> None:
        strategy = strategy or DoD()
        require(
            oracle is None or callable(oracle) or hasattr(oracle, "ask"),
            f"QueryCallback's first argument is whom to ask, and {oracle!r} is no function or "
            "Oracle. Give an Expert to the DataModule, and a strategy as strategy=…",
        )
        require(
            strategy.live is not False or view is not None,
            "With live=False, give view=PoolView(a trained classifier, the DataModule).",
        )
        self.oracle, self.strategy, self.budget = oracle, strategy, budget
        self.start_epoch, self.rule, self.view = start_epoch, rule, view
        self.answers_file, self.keep_answers = answers_file, keep_answers
        self._file: AnswersFile | None = None
        self._outputs: TrainingOutputs | None = None
        self._register()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.rounds: list[dict[str, float]] = []
        self.finished = False
        self.last_view: PoolView | None = None
        self._last_look: int | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        data = deferral_datamodule(trainer)
        require(
            self.view or isinstance(getattr(pl_module, "classifier", None), nn.Module),
            "QueryCallback needs a module with a `classifier`, or else a `view`.",
        )
        epochs = self._epochs = _planned_epochs(trainer, data)
        require(
            self.start_epoch < epochs,
            f"Questions would begin after epoch {self.start_epoch} of {epochs}, too late to learn "
            "from any answer. Lower start_epoch.",
        )
        # A fit in child processes leaves no `_data`, so an empty ledger also means a new start.
        if getattr(self, "_data", data).ledger is not data.ledger or not len(data.ledger):
            self._start_afresh()
        data.start_queries()
        require(
            len(data.ledger) <= self.budget,
            f"The DataModule already holds {len(data.ledger)} answers, and they count towards the "
            f"budget of {self.budget}. Raise the budget, or set label_fraction=0.",
        )
        oracle = self._oracle_for(data)
        rule = self.rule or getattr(pl_module, "rule", None)
        self.loop = QueryLoop(data, oracle, self.strategy, self.budget, rule)
        if isinstance(pl_module, JointModule):
            self.loop.rejector = pl_module
        self._data = data
        self._outputs = None if self.view else TrainingOutputs(pl_module, data)
        return_to_parent(trainer, data, self)
        # Without this, Lightning goes on serving the cases that were answered at the start.
        trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.rounds and len(self._data.ledger) >= self.budget:
            warnings.warn(
                UnspentBudget(
                    f"The DataModule already holds {len(self._data.ledger)} answers, which use up "
                    f"the budget of {self.budget}, so nothing is asked. Set label_fraction=0."
                ),
                stacklevel=1,
            )
        if not self.rounds and self._is_look_due(0):
            self._between_epochs(0)
            self._blend(pl_module)
            # A scheduler that asked for the fit's length made Lightning load the epoch too early.
            trainer.fit_loop._last_train_dl_reload_epoch = -math.inf

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Resuming from an epoch's last batch, Lightning skips the hooks for the end of that epoch.
        if (self._last_look or 0) < trainer.current_epoch:
            self._end_epoch(pl_module, trainer.current_epoch, stops=False)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self._outputs and self._is_look_due(trainer.current_epoch + 1):
            self._outputs.start_batch(batch)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self._outputs:
            self._outputs.end_batch()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        metrics: dict[str, float] = {"answers_used": len(self._data.ledger)}
        if self.rounds:
            metrics["disagreement"] = self.rounds[-1]["disagreement"]
        for name, value in metrics.items():
            pl_module.log(name, float(value), sync_dist=parallel.world_size() > 1, reduce_fx="max")
        # Every rank must reduce them now. Lightning's progress bar would do it on rank 0 alone.
        _ = trainer.callback_metrics
        stops = trainer.should_stop and trainer.fit_loop._can_stop_early
        self._end_epoch(pl_module, trainer.current_epoch + 1, stops)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        used = len(self._data.ledger)
        if used < self.budget and parallel.rank() == 0:
            reason = "no disagreement was left" if self.finished else "training stopped early"
            warnings.warn(
                UnspentBudget(f"{used} of {self.budget} answers were bought: {reason}."),
                stacklevel=1,
            )

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._file:
            self._file.close(is_finished=True)

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        self.on_train_batch_end()
        if self._file:
            self._file.close(is_finished=False)

    def state_dict(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "finished": self.finished, "last_look": self._last_look}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rounds, self.finished = list(state_dict["rounds"]), state_dict["finished"]
        self._last_look = state_dict.get("last_look")

    def _oracle_for(self, data: DeferralDataModule) -> Oracle:
        given: Any = self.oracle or getattr(data, "oracle", None)
        require(given, "This DataModule has no expert. Give QueryCallback a function to ask.")
        is_oracle = hasattr(given, "available")
        if is_oracle and self.answers_file is None:
            return given
        function = given.ask if is_oracle else given

        def storing() -> Oracle:
            cases = digest(
                [array_digest(data.train_positions, data.train.labels), data.task.experts]
            )
            inputs = digest(data.train.fingerprint)
            self._file = AnswersFile(self.answers_file, function, cases[:16], inputs[:16])
            return FunctionOracle(
                function,
                given.ask if is_oracle else partial(_by_position, given, data),
                self._file,
                range(len(data.train)),
                data.task.classes,
                keep_answers=self.keep_answers,
                batch=None,
                by_position=True,
            )

        # Only the first rank asks. The others need to know only what can be asked.
        oracle = parallel.on_first_rank(storing) or Oracle(data.ledger.bought)
        oracle.available = given.available if is_oracle else np.ones(data.ledger.bought.shape, bool)
        return oracle

    def _is_look_due(self, done: int) -> bool:
        """Whether the pool is looked at once so many epochs are done."""
        # An answer bought after the last epoch would never be trained on.
        if not self.start_epoch <= done < self._epochs:
            return False
        has_budget = len(self._data.ledger) < self.budget
        if self._last_look is None or (has_budget and not self.finished):
            return True
        # Otherwise the classifier has to have moved on for a look to be worth it.
        return done >= 2 * self._last_look and self.view is None and (has_budget or self._imputes)

    @property
    def _imputes(self) -> bool:
        return self.view is None and self._data.takes_imputed_answers

    def _end_epoch(self, module: LightningModule, done: int, stops: bool) -> None:
        looks = self._is_look_due(done) and not stops
        if looks:
            self._between_epochs(done)
        if looks or stops or done >= self._epochs:
            self._blend(module)

    def _between_epochs(self, done: int) -> None:
        loop, data = self.loop, self._data
        if self._outputs:
            blind = self.last_view or PoolView.of_inputs(data)
            self.last_view = blind.updated(*self._outputs.take())
        view = self.last_view = self.view or self.last_view
        assert view is not None
        self._last_look = done
        if not self.rounds:
            self._note(view)
        epochs, rounds = self._epochs, loop.rounds_left()
        # An epoch on answers imputed from too few is largely wasted, so those are bought sooner.
        last = min(epochs, self.start_epoch + 1 + max(2, epochs // 10)) if self._imputes else epochs
        # An untrained network knows nothing of the cases, so it gets only a starting batch.
        due = 1 if done == 0 and epochs > 1 else max(1, math.ceil(rounds / max(1, last - done)))
        for _ in range(min(rounds, due)):
            self.finished = not loop.step(view)
            if self.finished:
                break
            self._note(view)
        if self._imputes and len(data.ledger):
            known = data.ledger.feedback(data.labels)
            data.impute(view.imputed(view.fit(data.ledger.bought), known))

    def _blend(self, module: LightningModule) -> None:
        """Give the module the expert model, with the weight that it earns on validation."""
        data = self._data
        if not (self.strategy.blend and self._imputes and data.imputations):
            return
        # A loss that holds the costs gives gains in other units than the expert model's.
        if isinstance(module, JointModule) and getattr(module.loss, "costs", Costs()).is_plain:
            # After a resumed fit's last look, the expert model is the checkpoint's, if it has one.
            view, beliefs = self.last_view, on_arrays(module.beliefs, module)
            if not (view or module.blend.tensors):
                view = PoolView.of_inputs(data).updated(*TrainingOutputs(module, data).take())
            model = expert_model_of(view) if view else module.blend.weights()
            module.blend.set(fit_blend(model, beliefs, data))

    def _note(self, view: PoolView) -> None:
        number, used, disagreement, _ = self.loop.latest(view)
        self.rounds.append({"round": number, "answers_used": used, "disagreement": disagreement})


class UnspentBudget(UserWarning):
    """Fewer answers were bought than the budget allowed."""


def _by_position(
    function: Callable[..., Any], data: DeferralDataModule, rows: np.ndarray, experts: np.ndarray
) -> Any:
    positions = data.train_positions[rows]
    return function(positions) if len(data.task.experts) == 1 else function(positions, experts)


def _planned_epochs(trainer: Trainer, data: DeferralDataModule) -> float:
    """Infinite if only a time limit or early stopping will end the fit."""
    limits = [trainer.max_epochs] if (trainer.max_epochs or -1) > 0 else []
    if trainer.max_steps > 0:
        batches = served_batches(trainer, math.ceil(len(data.train) / data.batch_size))
        steps = math.ceil(batches / trainer.accumulate_grad_batches)
        limits.append(math.ceil(trainer.max_steps / steps))
    return min(filter(None, limits), default=math.inf)
