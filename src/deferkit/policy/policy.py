"""A policy: a classifier, a router on its outputs, the rule that sets the routes, and metadata."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from deferkit.classifiers.base import outputs_of
from deferkit.classifiers.precomputed import flat_cases, flat_task
from deferkit.classifiers.user_estimator import UserEstimator
from deferkit.core.cases import Cases
from deferkit.core.components import build
from deferkit.core.errors import require
from deferkit.core.large_arrays import chunk_by_chunk
from deferkit.core.task import Task
from deferkit.deferral.rule import RouterOutput, Rule
from deferkit.formulas.arrays import Probabilities, Weights
from deferkit.formulas.blend import blended
from deferkit.formulas.combining import decisions_of
from deferkit.policy.metadata import Metadata
from deferkit.policy.policy_file import read_policy, write_policy
from deferkit.policy.routers import Router
from deferkit.preprocessing.restoring import Preprocessor, restore
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor
from deferkit.preprocessing.tables.profile import unusually_blank
from deferkit.sheets.sheet import Sheet

if TYPE_CHECKING:
    from torch import nn

    from deferkit.policy.scorers import Scorer

_RARE_TIES = 1e-3  # of all pairs of cases

# From a chunk's probabilities, the classifier's own answers if they must stand, and any further
# arrays with a row for each case.
OnProbabilities = Callable[..., Sequence[np.ndarray]]


@dataclass(eq=False, repr=False)
class Policy:
    """A trained router. It imports torch only if it has a network.

    A case passes through whichever of `classifier`, `scorer` and `router` the policy has, in that
    order, and `rule` turns the resulting probabilities into a route. Methods take `Cases`, or the
    bare inputs that an exported program takes.

    Args:
        scorer: The networks, or None if there are none.
        rule: Turns probabilities into routes.
        choices: What was chosen on validation.
        task: The shape of the problem. By default it is the scorer's.
        classifier: A model that is no network. A scorer then gets its log-probabilities too.
        router: A fitted formula of the classifier's outputs, in place of a rejector network.
        blend: An expert model whose gain is blended with a rejector network's.
        combiner: With one, a deferred case is decided from the answer and the classifier together.
        baseline: An ordinary classifier that defers below a threshold, stored in the same file.
        metadata: The plain values that are stored with the policy.

    Example:
        >>> from deferkit.networks import Linear
        >>> from deferkit.policy import ConfidenceScorer
        >>> policy = Policy(ConfidenceScorer(Task((3,), ("no", "yes")), Linear(), (1.0,)), Rule())
        >>> policy.rule.route(policy.predict(np.zeros((2, 3), np.float32)).gain).tolist()
        [0, 0]
    """

    scorer: "Scorer | None"
    rule: Rule
    choices: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    task: Task = None  # type: ignore[assignment]
    classifier: Any = None
    router: Router | None = None
    blend: Weights | None = None
    combiner: Weights | None = None
    baseline: "Policy | None" = None
    metadata: Metadata = field(default_factory=Metadata)

    def __post_init__(self) -> None:
        if self.scorer is not None:
            self.task = self.task or self.scorer.task
            self.scorer.eval()
        if self.estimator:
            # It reads the caller's own X, so bare inputs must bring its log-probabilities along.
            self.task = flat_task(self.task)
        # The stored state and its preprocessor. `with_rule` shares the list.
        self._restored: list[Any] = [None, None]

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, trusted: Collection[str] = (), **modules: "nn.Module"
    ) -> "Policy":
        """From a policy file, a finished run's folder, or an `output_dir`.

        It is the router as fitted, whatever its verdict. `deployed` gives what that recommends.
        A policy trained from module instances needs their like as `model` and `rejector`.
        `trusted` names the types that a stored estimator may hold, beyond the usual ones.
        """
        return read_policy(cls, Path(path), trusted, modules)

    def save(self, path: str | PathLike[str], *, with_training_rows: bool = False) -> None:
        """Nothing is written if the policy would decide differently once loaded.

        An estimator that keeps training rows is saved only `with_training_rows`.
        """
        holder = self.estimator and self.estimator.holder
        require(
            with_training_rows or not holder,
            f"This router was not saved: its {holder} keeps rows of the training data, and anyone "
            "with the file could read them. To agree to that, pass with_training_rows=True.",
        )
        write_policy(self, Path(path))

    def to(self, device: Any) -> Self:
        """Move the networks, if there are any. All else is computed on the CPU."""
        if self.scorer is not None:
            self.scorer.to(device)
        return self

    def parameter_counts(self) -> dict[str, int]:
        """The number of weights in the classifier's network and in the rejector's."""
        if self.scorer is None:
            return {"classifier": 0, "rejector": 0}
        return self.scorer.parameter_counts()

    @property
    def preprocessor(self) -> Preprocessor | None:
        # Restoring it at every call would take longer than routing a case.
        state = self.metadata.preprocessing
        if state is not self._restored[0]:
            self._restored[:] = state, restore(state) if state else None
        return self._restored[1]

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
        cases = Cases.unlabelled(inputs, ids, weights=table and table.weights(sheet), logits=logits)
        if not table:
            return cases
        return replace(cases, is_blank=unusually_blank(sheet, table.columns, table.profile))

    def flat_inputs(self, cases: Cases) -> np.ndarray:
        """What an exported program takes for these cases."""
        return flat_cases(self._cases(cases)).inputs

    def weights_of(self, cases: Cases) -> np.ndarray | None:
        if cases.weights is not None:
            return cases.weights
        if self.metadata.mean_weight is not None:
            return np.full(len(cases), self.metadata.mean_weight)
        return self.task.stakes_of(cases.inputs)

    def predict(self, cases: Cases | np.ndarray) -> RouterOutput[np.ndarray]:
        """The prediction and the gain from deferring, before any limit."""
        cases = self._cases(cases)
        weights = self.weights_of(cases)

        def output(probabilities: Probabilities, given: Any, weights: Any) -> Any:
            return self.rule.apply(probabilities, weights, self.combiner, given)

        single = None if weights is None else np.asarray(weights, np.float32)
        found = RouterOutput(*self._compute(output, cases, single))
        if cases.is_blank is not None:
            found = found._replace(gain=self.rule.deferring(found.gain, cases.is_blank))
        if not self.rule.jitter:
            return found
        gain, tied = found.gain, self.rule.tied_gain
        if tied is not None:
            # Rounding depends on the size of the batch, and must not decide within a tie.
            gain = np.where(np.abs(gain - tied) <= self.rule.jitter, tied, gain)
        return found._replace(gain=gain - self.rule.tie_breaks(cases)[:, None])

    def probabilities(self, inputs: Cases | np.ndarray) -> np.ndarray:
        """(N, K), after any calibration."""
        return self._compute(lambda found, _: [found.classes], self._cases(inputs))[0]

    def expert_accuracy(self, cases: Cases) -> np.ndarray | None:
        """(N, E): a(x, y) at each case's true label, if the method has one."""

        def at_label(found: Probabilities, _: Any, labels: np.ndarray) -> list[np.ndarray]:
            by_label = found.experts_by_label
            return [] if by_label is None else [by_label[np.arange(len(labels)), :, labels]]

        found = self._compute(at_label, self._cases(cases), cases.labels.clip(min=0))
        return found[0] if found else None

    def decided(self, inputs: Cases | np.ndarray, answers: np.ndarray) -> np.ndarray:
        """(N, E) answers, each replaced by the decision that it leads to if it is a class."""
        if self.combiner is None or (answers < 0).all():
            return answers

        def decisions(found: Probabilities, _: Any, said: np.ndarray) -> list[np.ndarray]:
            table = decisions_of(self.combiner, found, self.rule.costs)
            chosen = np.take_along_axis(table, said.clip(min=0)[..., None], axis=2)[..., 0]
            return [np.where(said >= 0, chosen, said)]

        decided, rows = answers.copy(), np.flatnonzero((answers >= 0).any(axis=1))
        (decided[rows],) = self._compute(decisions, self._cases(inputs).take(rows), answers[rows])
        return decided

    def note_demand(self, gain: np.ndarray) -> None:
        """Remember how many held-out cases were worth deferring, to compare new ones with."""
        self.metadata.demand = [int((gain.max(axis=1) > 0).sum()), len(gain)]
        ties = np.unique(gain.max(axis=1), return_counts=True)[1]
        self.metadata.cases_differ = bool(ties @ (ties - 1) < _RARE_TIES * len(gain) ** 2)

    def with_rule(self, rule: Rule) -> Self:
        """A policy that shares this one's weights."""
        other = copy.copy(self)
        other.rule, other.choices = rule, dict(self.choices)
        other.metadata = copy.copy(self.metadata)
        return other

    def corrected_baseline(self) -> Self | None:
        """A threshold on the model as this policy corrected it, or None if it corrected nothing."""
        if self.baseline is None or "temperature" not in self.choices:
            return None
        rule = build(self.metadata.corrected_rule, Rule, "rule", may_import=False)
        rule = replace(rule, max_defer=self.rule.max_defer, capacity=self.rule.capacity)
        corrected = self.with_rule(rule)
        corrected.combiner = corrected.baseline = corrected.metadata.demand = None
        gains = corrected.metadata.gains = self.metadata.corrected_gains
        if gains:
            corrected.note_demand(np.array(gains)[:, None])
        return corrected

    def _cases(self, given: Cases | np.ndarray) -> Cases:
        cases = given if isinstance(given, Cases) else Cases.unlabelled(given)
        if cases.raw is None:
            return cases
        return replace(cases, logits=self.classifier.logits(cases.raw), raw=None)

    def _compute(self, function: OnProbabilities, cases: Cases, *aligned: Any) -> list[np.ndarray]:
        """Each of the function's outputs for all cases."""

        def on_chunk(inputs: np.ndarray, logits: np.ndarray | None, *more: Any) -> Any:
            return function(*self._score(inputs, logits), *more)

        # As in torch, an extreme input overflows without a warning.
        with np.errstate(all="ignore"):
            return chunk_by_chunk(on_chunk, cases.inputs, cases.logits, *aligned)

    def _score(self, inputs: np.ndarray, logits: np.ndarray | None) -> tuple[Probabilities, Any]:
        """The probabilities, and the classifier's own answers if they must stand."""
        if self.classifier is not None or logits is not None:
            outputs = outputs_of(self.classifier, inputs, logits)
            if self.scorer is None and self.router is not None:
                return self.router(outputs), self.task.answers_of(outputs.logits)
            inputs = np.column_stack([outputs.inputs, outputs.logits])
        assert self.scorer is not None
        given = self.task.answers_of(inputs)
        if self.router is not None:
            return self.router(self.scorer.classifier_outputs(inputs)), given
        own = self.scorer.on_arrays(inputs)
        return blended(self.blend, own, inputs.astype(np.float32)) if self.blend else own, given
