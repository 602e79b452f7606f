"""The pool as the expert model sees it through a classifier, and that model fitted to answers."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from deferkit import parallel
from deferkit.classifiers.base import Classifier, Outputs, outputs_of, with_outputs
from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.core.answers import ABSTAINED, Answers
from deferkit.core.components import is_learnable
from deferkit.core.hashing import array_digest
from deferkit.core.large_arrays import chunk_by_chunk, holds_ids
from deferkit.deferral.calibration import no_correction, temperature
from deferkit.deferral.head_fitting import fit_head
from deferkit.deferral.ledger import Feedback
from deferkit.deferral.summariser import (
    Pool,
    calibrated,
    embedding_components,
    fit_projections,
    within_classes,
)
from deferkit.formulas.arrays import Summary, Weights
from deferkit.formulas.expert import (
    ExpertModel,
    block_widths,
    components_of,
    design,
    projected,
    summary_from,
)

if TYPE_CHECKING:
    from torch import nn

_CHUNK = 4096
_REFERENCE_CASES = 2000


class PoolView:
    """The pool as a classifier sees it now, as arrays. Every rank must call each method.

    `summariser` holds the fitted weights, and `calibration` names the form of the correction.

    Args:
        classifier: A torch module or any `Classifier`, or None if the cases hold their logits.
        data: The cases, usually a `DeferralDataModule`.
        corrects: Whether to calibrate by class and kind of case, and not by a temperature alone.
        changes_class: Whether that calibration may change a network's predicted class.
    """

    summariser: Weights

    def __init__(
        self,
        classifier: "Classifier | nn.Module | None",
        data: Pool,
        corrects: bool = True,
        changes_class: bool = False,
    ) -> None:
        self.data = data
        train, validation = data.train, data.validation
        model: Any = classifier
        if is_learnable(model):
            from deferkit.classifiers.forms import as_classifier

            model = as_classifier(model)
        if isinstance(model, PrecomputedClassifier):
            # Its logits are held out, so the training cases can help to calibrate them.
            train = with_outputs(train, model.outputs(train.inputs))
            validation = with_outputs(validation, model.outputs(validation.inputs))
        elif model is not None:
            from deferkit.networks.inference import require_width

            logits = chunk_by_chunk(model.outputs, validation.inputs[:2])[0]
            require_width("classifier", logits.shape, len(data.task.classes))
        self.summariser = parallel.from_first_rank(lambda: fit_projections(model, train, data))

        def describe(inputs: np.ndarray, given: np.ndarray | None) -> list[np.ndarray]:
            logits, *views = outputs_of(model, inputs, given)
            return [logits, components_of(self.summariser, *views)]

        splits = train, validation
        parts = [parallel.shared_out(describe, cases.inputs, cases.logits) for cases in splits]
        self._hold(*map(np.concatenate, zip(*parts, strict=True)))
        if corrects:
            described = [
                (cases, logits, components)
                for cases, (logits, components) in zip(splits, parts, strict=True)
            ]
            unseen = described[1:] if train.logits is None else described
            # Changing a network's predicted class would make a hidden second classifier.
            keeps_class = train.logits is None and not changes_class
            self.summariser, self.calibration = parallel.from_first_rank(
                lambda: calibrated(self.summariser, unseen, keeps_class)
            )
        else:
            self._temper()

    @classmethod
    def of_inputs(cls, data: Pool) -> Self:
        """Through no classifier, for `updated` to complete."""
        inputs = data.train.inputs
        # Token ids are no quantities, and padded inputs have no fixed columns.
        is_blind = holds_ids(inputs) or bool(getattr(inputs, "longest", ()))
        width = 0 if is_blind else math.prod(inputs.shape[1:])
        return cls(_NoClassifier(len(data.task.classes), width), data, corrects=False)

    def updated(self, logits: np.ndarray, embedding: np.ndarray) -> Self:
        """The same pool under a classifier that now gives these outputs. No input is read."""
        view, before = copy.copy(self), self.summariser
        vars(view).pop("without_embedding", None)
        of_embedding = parallel.from_first_rank(lambda: embedding_components(embedding))
        view.summariser = Weights(**vars(before) | {"of_embedding": of_embedding})
        of_input = self._components[:, before.of_embedding.basis.shape[1] :]
        view._hold(logits, np.hstack([projected(of_embedding, embedding), of_input]))
        view._temper()
        return view

    @cached_property
    def without_embedding(self) -> Self:
        return self.updated(self._logits, self._logits[:, :0])

    def _hold(self, logits: np.ndarray, components: np.ndarray) -> None:
        self._logits, self._components, self._heads = logits, components, dict[str, ExpertModel]()
        self.summariser.within = parallel.from_first_rank(
            lambda: within_classes(self.summariser, components, self.data)
        )

    def _temper(self) -> None:
        train = len(self.data.train)
        found = temperature(self._logits[train:], self.data.labels[train:])
        self.summariser.temperature, self.summariser.correction = np.float32(found), no_correction()
        self.calibration = "temperature"

    def summary(self, rows: np.ndarray | slice) -> Summary:
        parts = summary_from(self.summariser, self._logits[rows], self._components[rows])
        return Summary(*(part.astype(float) for part in parts))

    def features(self, rows: np.ndarray) -> np.ndarray:
        return design(self.summary(rows), self.data.labels[rows])

    def reference_rows(self) -> np.ndarray:
        """A sample of the cases to be routed.

        Training flatters a classifier's probabilities, so its cases only make up the number.
        """
        train, total = len(self.data.train), len(self.data.labels)
        held_out = np.arange(train, total, math.ceil((total - train) / _REFERENCE_CASES))
        lacking = min(train, max(0, _REFERENCE_CASES - (total - train)))
        seen = np.linspace(0, train, lacking, endpoint=False, dtype=int)
        return np.concatenate([held_out, seen])

    def fit(self, feedback: Answers | Feedback) -> ExpertModel:
        """The expert model that these answers give. After an abstention, the model decides."""
        if isinstance(feedback, Answers):
            rows, experts = feedback.rows, feedback.experts
            fallback = self.summary(rows).probabilities.argmax(axis=1)
            decided = np.where(feedback.values == ABSTAINED, fallback, feedback.values)
            right = (decided == self.data.labels[rows]).astype(np.float32)
        else:
            rows, experts = np.nonzero(feedback.observed)
            right = feedback.correct[rows, experts]
        task, key = self.data.task, array_digest(rows, experts, right)
        if key not in self._heads:
            widths = block_widths(self.summariser, len(task.classes))
            self._heads[key] = parallel.from_first_rank(
                lambda: fit_head(self.features(rows), experts, right, widths, len(task.experts))
            )
        return self._heads[key]

    def imputed(self, head: ExpertModel, known: Feedback) -> Feedback:
        """Feedback on every case: the real answer where there is one, and a(x, y) elsewhere."""

        def impute_here() -> np.ndarray:
            parts = map(self.features, chunks(np.arange(len(self.data.labels))))
            return np.concatenate([head.chance_right(*head.moments(part)) for part in parts])

        return known.filled_with(parallel.from_first_rank(impute_here))

    def with_imputed_answers(self, data: Any) -> Any:
        """DoD's second stage: a view of `data` with a real or expected answer for each case."""
        known = data.feedback()
        head = self.fit(data.ledger.bought if len(data.ledger) else known)
        return data.view(feedback=self.imputed(head, known))


class _NoClassifier(NamedTuple):
    classes: int
    width: int

    def outputs(self, inputs: np.ndarray) -> Outputs:
        flat = inputs.reshape(len(inputs), math.prod(inputs.shape[1:]))
        flat = np.array(flat[:, : self.width], np.float32)
        return Outputs(np.zeros((len(flat), self.classes), np.float32), flat[:, :0], flat)


def chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))
