"""A classifier's view of the pool as tensors, which is what query strategies work on."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deferkit import parallel
from deferkit.classifiers.base import Classifier, with_outputs
from deferkit.classifiers.forms import NetworkClassifier
from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.core.answers import Answers
from deferkit.deferral.expert_head import CaseSummariser, ExpertHead
from deferkit.deferral.ledger import Feedback
from deferkit.deferral.summariser import Pool, PoolSummary
from deferkit.formulas.arrays import Summary
from deferkit.networks.given import is_given
from deferkit.networks.inference import require_width

_CHUNK = 4096
_REFERENCE_CASES = 2000


class PoolView:
    """The pool as a classifier sees it now. Every rank must call each method.

    Args:
        classifier: A torch module or any `Classifier`, or None if the cases hold their logits.
        data: The cases, usually a `DeferralDataModule`.
        earlier: A view through the same classifier at an earlier epoch, which saves some work.
        corrects: Whether to calibrate by class and kind of case, and not by a temperature alone.
    """

    def __init__(
        self,
        classifier: Classifier | nn.Module | None,
        data: Pool,
        earlier: "PoolView | None" = None,
        corrects: bool = True,
    ) -> None:
        self.data, pool, classes = data, data, len(data.task.classes)
        if is_flat := is_given(classifier):
            pool, columns = copy.copy(data), PrecomputedClassifier(class_count=classes)
            pool.train, pool.validation = (
                with_outputs(c, columns.outputs(c.inputs)) for c in (data.train, data.validation)
            )
        elif isinstance(classifier, nn.Module):
            classifier = NetworkClassifier(classifier)
        if not (is_flat or classifier is None):
            first = classifier.outputs(np.array(data.validation.inputs[:2]))  # type: ignore[operator]
            require_width("classifier", first.logits.shape, classes)
        before = earlier.arrays.summariser if earlier else None
        self.arrays: PoolSummary = PoolSummary(classifier, pool, before, corrects)
        self.summariser = CaseSummariser.from_weights(self.arrays.summariser, classes * is_flat)
        self.summariser.calibration = self.arrays.calibration
        self.lens = self.summariser  # its name in 0.1.0, which users' methods may read

    def summary(self, rows: np.ndarray | slice) -> Summary:
        return Summary(*map(torch.from_numpy, self.arrays.take(rows)))

    def features(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.arrays.features(rows))

    def reference(self) -> Summary:
        """Cases on which the classifier's probabilities are not flattered by training."""
        step = math.ceil(len(self.data.validation) / _REFERENCE_CASES)
        return self.summary(slice(len(self.data.train), None, step))

    def fit(self, feedback: Answers | Feedback) -> ExpertHead:
        """The expert model that these answers give. After an abstention, the model decides."""
        return ExpertHead.from_weights(self.arrays.fit(feedback))

    def imputed(self, head: ExpertHead, known: Feedback) -> Feedback:
        """Feedback on every case: the real answer where there is one, and a(x, y) elsewhere."""

        def impute_here() -> np.ndarray:
            parts = map(self.features, chunks(np.arange(len(self.data.labels))))
            return torch.cat([head.chance_right(*head.moments(part)) for part in parts]).numpy()

        return known.filled_with(parallel.from_first_rank(impute_here))

    def with_imputed_answers(self, data: Any) -> Any:
        """DoD's second stage: a view of `data` with a real or expected answer for each case."""
        known = data.feedback()
        head = self.fit(data.ledger.bought if len(data.ledger) else known)
        return data.view(feedback=self.imputed(head, known))


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
