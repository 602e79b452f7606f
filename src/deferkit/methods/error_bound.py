"""`max_error`: the validation cases are held back from everything else, to test the bound on."""

import math
from dataclasses import replace

import numpy as np

from deferkit.classifiers.base import folds_of
from deferkit.core.answers import Answers
from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.records import ErrorBound
from deferkit.core.streams import case_uniforms
from deferkit.deferral.error_bound import CalibrationSet, bounded, clustering, copies, fewest_cases
from deferkit.deferral.ledger import Ledger, Oracle
from deferkit.methods.answer_source import AnswerSource
from deferkit.policy.answer_selection import looks_random
from deferkit.policy.policy import Policy

_FOLDS = 5
GROUPS_COUNT_ONCE = (
    " The cases of a group count as one, and so do repeated rows. If those are separate cases, give"
    " each its own group."
)


class HeldBack:
    """Its `dataset` has the training cases alone, a part of which stands in for validation.

    Making one raises `UserError` if the validation cases could never show the bound.
    """

    def __init__(self, whole: Dataset, max_error: float, confidence: float, seed: int) -> None:
        self._whole, self._limits, self._seed = whole, (max_error, confidence), seed
        self._check_outcomes(None)
        self._calibration = _random_sample(whole.validation, seed)
        self._check_enough_cases()
        train = whole.train
        fold = folds_of(train.labels, train.groups, seed, _FOLDS)[-1]
        parts = np.flatnonzero(~fold), np.flatnonzero(fold)
        self.dataset = replace(whole, train=train.take(parts[0]), validation=train.take(parts[1]))
        self.rows = np.concatenate(parts)  # where each case of its pool is in the whole pool

    def answers(self, source: AnswerSource) -> AnswerSource:
        answers = replace(source, held=source.held.take(self.rows))
        if source.oracle is None:
            return answers
        oracle = _Renumbered(source.oracle, self.rows, source.held.shape)
        most = len(oracle.open_questions(answers.held)[0])
        return replace(answers, oracle=oracle, to_buy=min(source.to_buy, most))

    def in_the_whole_pool(self, ledger: Ledger) -> Ledger:
        whole = self._whole
        found = Ledger(np.concatenate([whole.train.ids, whole.validation.ids]), ledger.experts)
        bought = ledger.bought
        found.record(self.rows[bought.rows], bought.experts, bought.values, bought.rounds)
        return found

    def bound(self, policy: Policy, planning: Cases) -> None:
        """Make the policy also defer the cases that are too unsure for the bound, or all."""
        # A trained model's confidence may show a selection that the inputs alone did not.
        self._check_outcomes(policy)
        # With no cost to weigh a deferral against, the aim is to keep as many cases as the bound
        # allows.
        policy.rule = replace(policy.rule, only_bound=not any(policy.rule.costs.fees))
        planned = _calibration_set(policy, _random_sample(planning, self._seed))
        least, growth = bounded(planned, _calibration_set(policy, self._calibration), *self._limits)
        policy.rule = replace(policy.rule, least_confidence=2.0 if least is None else least)
        policy.note_demand(policy.predict(self._calibration).gain)
        policy.metadata.error_bound = ErrorBound(
            max_error=self._limits[0],
            confidence=self._limits[1],
            supported=least is not None,
            calibration_cases=len(self._calibration),
            more_cases=None if growth is None else self._more_cases(growth),
        )

    def _check_enough_cases(self) -> None:
        cases, max_error = self._calibration, self._limits[0]
        size = clustering(cases.groups, max_error)
        needed = math.ceil(size * fewest_cases(*self._limits))
        growth = needed / max(1, len(cases))
        why = GROUPS_COUNT_ONCE if size > 1 else ""
        require(
            growth <= 1,
            f"max_error={max_error} takes at least {needed:,} validation cases that are drawn at "
            f"random, even if the model makes no mistake, and there are {len(cases):,}. Add "
            f"{self._more_cases(growth):,} more labelled cases or over, or allow more errors.{why}",
        )

    def _check_outcomes(self, policy: Policy | None) -> None:
        """Of the test cases, this reads only which ones have an outcome."""
        if self._whole.whole_test is None:
            return
        cases = self._whole.whole_test[0]
        chances = cases.review_probability
        require(
            looks_random(cases.labels >= 0, cases, policy) if chances is None else chances.all(),
            "The cases with an outcome are no random sample, so they cannot show max_error for the "
            "others. Have random kept cases reviewed with predict --audit, and give --routes.",
        )

    def _more_cases(self, growth: float) -> int:
        cases = len(self._whole.train) + len(self._whole.validation) + len(self._whole.test)
        return math.ceil(cases * (growth - 1))


class _Renumbered(Oracle):
    def __init__(self, whole: Oracle, rows: np.ndarray, shape: tuple[int, int]) -> None:
        self._whole, self._rows = whole, rows
        open_ = Answers.of(shape, *whole.open_questions(Answers.of(shape)), values=0)
        super().__init__(open_.take(rows))

    def ask(self, rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
        return self._whole.ask(self._rows[rows], experts)


def _random_sample(cases: Cases, seed: int) -> Cases:
    """A router's log holds every deferred case, so those are thinned to the rate of its audits."""
    counts = cases.frequencies()
    if counts is None:
        return cases
    return cases.take(case_uniforms(cases.keys, seed, "bound") * counts.max() < counts)


def _calibration_set(policy: Policy, cases: Cases) -> CalibrationSet:
    output = policy.predict(cases)
    is_deferred = (output.gain.max(axis=1) > 0) & (not policy.rule.only_bound)
    confidence = np.where(is_deferred, -1, output.model_confidence)
    wrong, groups = output.prediction != cases.labels, cases.groups
    if groups is None:
        groups = copies(cases.inputs, output.model_confidence, wrong)
    return CalibrationSet(confidence.astype(float), wrong, groups)
