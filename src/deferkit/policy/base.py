"""What a policy is: a preprocessor, a classifier, a router on its outputs, and metadata."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import numpy as np

from deferkit.classifiers.user_estimator import UserEstimator
from deferkit.core.cases import KEPT, NO_ANSWER, Cases
from deferkit.core.components import build
from deferkit.core.records import ErrorBound
from deferkit.core.task import Task
from deferkit.deferral.rule import RouterOutput, Rule
from deferkit.formulas.arrays import Array, Probabilities, constant
from deferkit.formulas.combining import decisions_of
from deferkit.preprocessing.restoring import Preprocessor, restore
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor
from deferkit.sheets.sheet import Sheet

POLICY_FORMAT = 3
_CASES_DECIDED = 2048

# From a chunk's probabilities, the classifier's own answers if they must stand, and any further
# arrays with a row for each case.
OnProbabilities = Callable[..., Sequence[Array]]


class Metadata:
    """Plain values that are stored with a policy. `Policy.extras` is the same as a dict."""

    preprocessing: dict[str, Any] | None = None
    config: dict[str, Any] | None = None  # of the run, less what names folders
    estimator: dict[str, Any] | None = None  # a Deferrer's parameters, classes and columns
    abstentions: list[str] | None = None
    demand: list[int] | None = None  # held-out cases that were worth deferring, and all of them
    gains: list[float] | None = None  # quantiles of the gain on held-out cases
    mean_weight: float | None = None  # for cases that come without their sample weights
    selection_cost: float | None = None
    error_bound: ErrorBound | None = None
    corrected_rule: dict[str, Any] | None = None  # a threshold on the policy's own confidence
    fitted_rows: dict[str, Any] | None = None  # digests, by which training cases are recognised

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)


class BasePolicy(ABC):
    """An `ArrayPolicy` has no network, and needs no torch. Any other is a `Policy`.

    Methods take `Cases`, or the bare inputs that an exported program takes.
    """

    rule: Rule
    choices: dict[str, Any]
    metadata: Metadata
    combiner: Any
    classifier: Any
    task: Task
    baseline: Any = None

    @abstractmethod
    def save(self, path: str | PathLike[str]) -> None: ...

    @abstractmethod
    def parameter_counts(self) -> dict[str, int]: ...

    @abstractmethod
    def _compute(self, function: OnProbabilities, cases: Cases, *aligned: Any) -> list[np.ndarray]:
        """Each of the function's outputs for all cases."""

    @property
    def extras(self) -> dict[str, Any]:
        return vars(self.metadata)

    @extras.setter
    def extras(self, values: dict[str, Any]) -> None:
        self.metadata = Metadata(**values)

    @property
    def preprocessor(self) -> Preprocessor | None:
        # Restoring it at every call would take longer than routing a case.
        state = self.metadata.preprocessing
        if vars(self).get("_restored", (None,))[0] is not state:
            vars(self)["_restored"] = state, state and restore(state)
        return vars(self)["_restored"][1] if state else None

    @property
    def table(self) -> TablePreprocessor | None:
        """The preprocessor, if it reads a table's columns as features."""
        return self.preprocessor if isinstance(self.preprocessor, TablePreprocessor) else None

    @property
    def estimator(self) -> UserEstimator | None:
        """The classifier, if it is a user's estimator."""
        return self.classifier if isinstance(self.classifier, UserEstimator) else None

    def read(self, sheet: Sheet, ids: np.ndarray | None = None, raw: Any = None) -> Cases:
        """A table's rows as cases. `raw` is the caller's own X, if there is one."""
        preprocessor, table = self.preprocessor, self.table
        inputs = preprocessor.transform(sheet) if preprocessor else np.zeros((len(sheet), 0), "f")
        if self.estimator and raw is None:
            raw = self.estimator.rows_of(sheet.knowing(table.ways) if table else sheet)
        logits = self.estimator.logits(raw) if self.estimator else None
        return Cases.unlabelled(inputs, ids, weights=table and table.weights(sheet), logits=logits)

    def flat_inputs(self, cases: Cases) -> np.ndarray:
        """What an exported program takes for these cases."""
        logits = self._cases(cases).logits
        return cases.inputs if logits is None else np.column_stack([cases.inputs, logits])

    def weights_of(self, cases: Cases) -> np.ndarray | None:
        if cases.weights is not None:
            return cases.weights
        if (mean := self.metadata.mean_weight) is not None:
            return np.full(len(cases), mean)
        return self.task.stakes_of(cases.inputs)

    def predict(self, cases: Cases | np.ndarray) -> RouterOutput[np.ndarray]:
        """The prediction and the gain from deferring, before any limit."""
        cases = self._cases(cases)
        weights = self.weights_of(cases)

        def output(probabilities: Probabilities, given: Array, weights: Array) -> Any:
            return self.rule.verdicts(probabilities, weights, self.combiner, given)

        single = None if weights is None else np.asarray(weights, np.float32)
        found = RouterOutput(*self._compute(output, cases, single))
        if not self.rule.jitter:
            return found
        return found._replace(gain=found.gain - self.rule.jitter * cases.draws("ties")[:, None])

    def verdicts(self, inputs: np.ndarray) -> RouterOutput[np.ndarray]:
        """The released name of `predict`."""
        return self.predict(inputs)

    def probabilities(self, inputs: Cases | np.ndarray) -> np.ndarray:
        """(N, K), after any calibration."""
        return self._compute(lambda found, _: [found.classes], self._cases(inputs))[0]

    def expert_accuracy(self, cases: Cases) -> np.ndarray | None:
        """(N, E): a(x, y) at each case's true label, if the method has one."""

        def at_label(found: Probabilities, _: Array, labels: Array) -> list[Array]:
            if (by_label := found.experts_by_label) is None:
                return []
            is_label = labels[:, None, None] == constant([*range(by_label.shape[2])], by_label)
            return [(by_label * is_label).sum(2)]

        return next(
            iter(self._compute(at_label, self._cases(cases), cases.labels.clip(min=0))), None
        )

    def decided(self, inputs: Cases | np.ndarray, answers: np.ndarray) -> np.ndarray:
        """(N, E) answers, each replaced by the decision that it leads to if it is a class."""
        if self.combiner is None:
            return answers

        def decisions(found: Probabilities, _: Array) -> list[Array]:
            return [decisions_of(self.combiner, found, self.rule.costs)]

        cases, decided = self._cases(inputs), answers.copy()
        rows = np.flatnonzero((answers >= 0).any(axis=1))
        for start in range(0, len(rows), _CASES_DECIDED):
            part = rows[start : start + _CASES_DECIDED]
            (table,), given = self._compute(decisions, cases.take(part)), answers[part]
            found = np.take_along_axis(table, given.clip(min=0)[..., None], axis=2)[..., 0]
            decided[part] = np.where(given >= 0, found, given)
        return decided

    def note_demand(self, gain: np.ndarray) -> None:
        """Remember how many held-out cases were worth deferring, to compare new ones with."""
        self.metadata.demand = [int((gain.max(axis=1) > 0).sum()), len(gain)]

    def with_rule(self, rule: Rule) -> Self:
        """A policy that shares this one's weights."""
        other = copy.copy(self)
        other.rule, other.choices, other.extras = rule, dict(self.choices), self.extras
        return other

    def corrected_baseline(self) -> "Self | None":
        """A threshold on the model as this policy corrected it, or None if it corrected nothing."""
        if self.baseline is None or "temperature" not in self.choices:
            return None
        if stored := self.metadata.corrected_rule:
            rule = build(stored, Rule, "rule", may_import=False)
        else:
            # Earlier releases tuned none. A calibrated model needs only the experts' accuracy.
            other = self.baseline
            accuracy = (other.scorer if hasattr(other, "scorer") else other.router).accuracy
            rule = replace(other.rule, threshold=0.0, expert_accuracy=(*map(float, accuracy),))
        corrected = self.with_rule(
            replace(rule, max_defer=self.rule.max_defer, capacity=self.rule.capacity)
        )
        corrected.combiner = corrected.baseline = None
        return corrected

    def _cases(self, given: Cases | np.ndarray) -> Cases:
        cases = given if isinstance(given, Cases) else Cases.unlabelled(given)
        if cases.raw is None:
            return cases
        return replace(cases, logits=self.classifier.logits(cases.raw), raw=None)


def named(names: Sequence[str], positions: np.ndarray) -> np.ndarray:
    """The name at each position, and an empty text for `NO_ANSWER` or `KEPT`."""
    assert NO_ANSWER == KEPT == -1
    return np.array([*names, ""], dtype=object)[positions]


def rounded(confidences: np.ndarray) -> np.ndarray:
    return confidences.astype(float).round(6)
