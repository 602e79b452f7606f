"""A classifier's view of the pool, and the expert model fitted to any set of answers on it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from deferkit import parallel
from deferkit.classifiers import Classifier
from deferkit.core.answers import ABSTAINED, Answers
from deferkit.core.cases import Cases
from deferkit.core.hashing import array_digest
from deferkit.core.task import Task
from deferkit.deferral.expert_head import ExpertHead, Summary, design
from deferkit.deferral.head_fitting import fit_head
from deferkit.deferral.ledger import Feedback, Ledger
from deferkit.deferral.summariser import CaseSummariser, as_classifier, fit_summariser
from deferkit.networks.inference import shared_out

_CHUNK = 4096
_REFERENCE_CASES = 2000


class Pool(Protocol):
    """The training cases and then the validation cases, as a `DeferralDataModule` holds them."""

    task: Task
    train: Cases
    validation: Cases
    labels: np.ndarray
    ledger: Ledger
    seed: int


class PoolView:
    """The pool as a classifier sees it now. Every rank must call each method.

    Args:
        classifier: A torch module, or any `Classifier`.
        data: The cases, usually a `DeferralDataModule`.
        earlier: A view through the same classifier at an earlier epoch, which saves some work.
        corrects: Whether to calibrate by class and kind of case, and not by a temperature alone.

    Example:
        >>> from deferkit.data import DeferralDataModule, Interval
        >>> view = PoolView(nn.Linear(1, 2), DeferralDataModule(Interval(cases=100).load(0)))
        >>> tuple(view.summary(slice(5)).probabilities.shape)
        (5, 2)
    """

    def __init__(
        self,
        classifier: Classifier | nn.Module,
        data: Pool,
        earlier: "PoolView | None" = None,
        corrects: bool = True,
    ) -> None:
        self.data = data
        self.summariser: CaseSummariser = fit_summariser(
            classifier,
            data.train,
            data.validation,
            earlier.summariser if earlier else None,
            data.task,
            corrects,
            getattr(data, "text_features", ()),
        )
        self.lens = self.summariser  # its first name, which users' methods may read
        summarise = partial(self.summariser.of_cases, as_classifier(classifier))
        splits = [shared_out(summarise, cases.inputs) for cases in (data.train, data.validation)]
        self._columns = [
            torch.from_numpy(np.concatenate(pair)) for pair in zip(*splits, strict=True)
        ]
        self._heads: dict[str, ExpertHead] = {}

    def summary(self, rows: np.ndarray | slice) -> Summary:
        return Summary(*(column[rows].double() for column in self._columns))

    def features(self, rows: np.ndarray) -> Tensor:
        return design(self.summary(rows), torch.from_numpy(self.data.labels[rows]))

    def reference(self) -> Summary:
        """Cases on which the classifier's probabilities are not flattered by training."""
        step = math.ceil(len(self.data.validation) / _REFERENCE_CASES)
        return self.summary(slice(len(self.data.train), None, step))

    def fit(self, feedback: Answers | Feedback) -> ExpertHead:
        """The expert model that these answers give. After an abstention, the model decides."""
        if isinstance(feedback, Answers):
            rows, experts = feedback.rows, feedback.experts
            fallback = self._columns[0][rows].argmax(dim=1).numpy()
            decided = np.where(feedback.values == ABSTAINED, fallback, feedback.values)
            right = (decided == self.data.labels[rows]).astype(np.float32)
        else:
            rows, experts = np.nonzero(feedback.observed)
            right = feedback.correct[rows, experts]

        def fit_here() -> ExpertHead:
            task = self.data.task
            return fit_head(
                self.features(rows),
                torch.from_numpy(experts),
                torch.from_numpy(right),
                self.summariser.block_widths(len(task.classes)),
                len(task.experts),
            )

        key = array_digest(rows, experts, right)
        if key not in self._heads:
            self._heads[key] = parallel.from_first_rank(fit_here)
        return self._heads[key]

    def imputed(self, head: ExpertHead, known: Feedback) -> Feedback:
        """Feedback on every case: the real answer where there is one, and a(x, y) elsewhere."""

        def impute_here() -> np.ndarray:
            parts = chunks(np.arange(len(self.data.labels)))
            return torch.cat(
                [head.chance_right(*head.moments(self.features(p))) for p in parts]
            ).numpy()

        return known.filled_with(parallel.from_first_rank(impute_here))


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
