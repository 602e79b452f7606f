"""The DataModule: all that a learner may see. It holds no test case and no unbought answer."""

import copy
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.hashing import array_digest
from deferkit.core.task import Task
from deferkit.data.loader import Batch, BatchLoader, ResidentInputs
from deferkit.deferral.ledger import Feedback, Ledger, Oracle, answer_count, random_questions
from deferkit.experts import Expert

NO_TRAINING_ANSWERS = (
    "No training case has an expert's answer, and this method needs some. Add answers, or use "
    "method=label_aware, which also learns from those on validation cases."
)
_VALIDATION_BATCH = 256


def oracle_of(dataset: Dataset, expert: Expert, seed: int = 0) -> Oracle:
    """The expert's answers to the training and validation cases."""
    train, validation = (expert.triples(dataset, split, seed) for split in ("train", "validation"))
    return Oracle(train.then(validation))


class DeferralDataModule(LightningDataModule):
    """Serves any data source's training and validation cases with the answers bought so far.

    It starts with an empty ledger: call `buy`, or let a `QueryCallback` fill it. With
    `answered_only`, training skips the cases that no expert has answered.
    """

    def __init__(
        self,
        dataset: Dataset,
        experts: tuple[str, ...] = ("expert",),
        *,
        batch_size: int = 128,
        seed: int = 0,
        augment: bool = False,
        answered_only: bool = False,
    ) -> None:
        super().__init__()
        require(
            not augment or dataset.train.inputs.ndim == 4, "augment=true needs images. Turn it off."
        )
        self.task = Task.of(dataset, experts)
        self.train, self.validation = dataset.train, dataset.validation
        self.labels = np.concatenate([self.train.labels, self.validation.labels])
        self.ledger = Ledger(np.concatenate([self.train.ids, self.validation.ids]), experts)
        self.batch_size, self.seed, self.augment = batch_size, seed, augment
        self.answered_only = answered_only
        self.ledger_grows = False
        self._fixed_feedback: Feedback | None = None
        self._resident: dict[tuple[Cases, torch.device], ResidentInputs] = {}

    def buy(
        self, oracle: Oracle, label_fraction: float | None = None, label_budget: int | None = None
    ) -> None:
        """Buy a random set of answers, from both splits. By default, all that there are."""
        unbought = oracle.open_questions(self.ledger.bought)
        count = answer_count(len(unbought[0]), label_fraction, label_budget)
        keys = np.concatenate([self.train.keys, self.validation.keys])
        rows, experts = random_questions(unbought, keys, len(self.train), count, self.seed)
        self.ledger.record(rows, experts, oracle.ask(rows, experts))

    def view(self, *, answered_only: bool = False, feedback: Feedback | None = None) -> Self:
        """The same cases and ledger for another stage, perhaps with other feedback."""
        view = copy.copy(self)
        view.answered_only, view.ledger_grows = answered_only, False
        view._fixed_feedback = self._fixed_feedback if feedback is None else feedback
        return view

    def without_answers(self) -> Self:
        """A view that is the same whoever the experts are and whatever they said."""
        nothing = np.zeros((len(self.labels), 1), dtype=bool)
        return self.view(feedback=Feedback.imputed(nothing, nothing))

    def feedback(self, rows: np.ndarray | None = None) -> Feedback:
        """On these rows of the pool, or on all."""
        rows = np.arange(len(self.labels)) if rows is None else rows
        if self._fixed_feedback is None:
            return Feedback.of(self.ledger.bought.take(rows), self.labels[rows])
        return self._fixed_feedback.take(rows)

    def validation_feedback(self) -> Feedback:
        return self.feedback(np.arange(len(self.train), len(self.labels)))

    def usual_accuracy(self) -> tuple[float, ...]:
        """Each expert's accuracy on the feedback at hand, by Laplace's rule."""
        if self._fixed_feedback is None:
            bought, experts = self.ledger.bought, len(self.task.experts)
            right = np.bincount(bought.experts, bought.values == self.labels[bought.rows], experts)
            known = np.bincount(bought.experts, minlength=experts)
        else:
            right, known = (part.sum(axis=0, dtype=float) for part in self._fixed_feedback[:2])
        return tuple(((right + 1) / (known + 2)).tolist())

    def fingerprint(self) -> list[Any]:
        """Everything here that a fit depends on."""
        cases = [self.train.fingerprint, self.validation.fingerprint]
        settings = [self.batch_size, self.seed, self.augment, self.answered_only]
        bought = self.ledger.bought
        told = self._fixed_feedback or (bought.shape, bought.rows, bought.experts, bought.values)
        return [*cases, array_digest(*map(np.asarray, told)), *settings]

    def inputs_on(self, cases: Cases, device: torch.device) -> ResidentInputs:
        if (cases, device) not in self._resident:
            self._resident[cases, device] = ResidentInputs(cases.inputs, device)
        return self._resident[cases, device]

    def require_training_answers(self) -> None:
        require(len(self._answered_training_rows()), NO_TRAINING_ANSWERS)

    def train_dataloader(self) -> BatchLoader:
        rows = np.arange(len(self.train))
        if self.answered_only:
            self.require_training_answers()
            rows = self._answered_training_rows()
        return BatchLoader(
            self.inputs_on(self.train, self._device()),
            self.train.labels,
            self.feedback,
            rows,
            self.batch_size,
            shuffle_seed=self.seed,
            augment=self.augment,
        )

    def val_dataloader(self) -> BatchLoader:
        return BatchLoader(
            self.inputs_on(self.validation, self._device()),
            self.validation.labels,
            lambda rows: self.feedback(len(self.train) + rows),
            np.arange(len(self.validation)),
            max(self.batch_size, _VALIDATION_BATCH),
        )

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        return batch

    def state_dict(self) -> dict[str, Any]:
        # Otherwise a checkpoint could hand this ledger to another run that shares the stage.
        return {"ledger": self.ledger.state_dict()} if self.ledger_grows else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "ledger" in state_dict:
            self.ledger.load_state_dict(state_dict["ledger"])

    def _answered_training_rows(self) -> np.ndarray:
        if self._fixed_feedback is None:
            rows = np.unique(self.ledger.bought.rows)
        else:
            rows = np.flatnonzero(self._fixed_feedback.observed.any(axis=1))
        return rows[rows < len(self.train)]

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
