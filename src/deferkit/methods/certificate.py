"""`agreement`: a router with no true labels, which is certified against the expert's answers.

A model that deferkit trains learns from the training cases, and is certified on the validation
cases. A model of the user's has seen none of them, so they all serve the certificate.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.classifiers.tabular import Logistic
from deferkit.classifiers.user_estimator import UserEstimator, is_fitted
from deferkit.core.answers import ABSTAINED, NO_ANSWER
from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import log, require
from deferkit.core.streams import case_uniforms
from deferkit.core.task import Task
from deferkit.deferral.agreement import (
    DEFER_ALL,
    KEEP_ALL,
    Sample,
    answers_needed,
    certified_threshold,
    kept_with,
)
from deferkit.deferral.error_bound import copies
from deferkit.deferral.ledger import Ledger
from deferkit.deferral.rule import Rule
from deferkit.formulas.arrays import CLEARANCE
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.building import Built
from deferkit.methods.error_bound import GROUPS_COUNT_ONCE
from deferkit.methods.recipe import Recipe
from deferkit.policy.answer_selection import looks_random
from deferkit.policy.fitted_cases import note_fitted_cases
from deferkit.policy.policy import Policy
from deferkit.policy.routers import MarginRouter, ThresholdRouter
from deferkit.sheets.labels import sorted_names

_FIRST_ROUND, _GROWTH = 50, 0.25


class Certificate(TypedDict):
    """What came of `agreement`. Unless it is `certified`, every case is deferred."""

    target: float
    confidence: float
    certified: bool
    is_random: bool  # whether the answers look like a random sample
    answers: int  # in the certificate's sample
    answers_needed: int  # the fewest there that could certify anything
    training_answers: int
    disagreements: int  # among the sample's kept cases, abstentions included
    kept: float  # of the cases that the model was not trained on
    cases: int
    calls: int  # to decide all those cases: the answers so far, and the other deferred cases
    outlook: list[tuple[int, float]]  # larger samples, and the fraction that each would keep


def certify(
    dataset: Dataset, source: AnswerSource, recipe: Recipe, asks_actively: bool = True
) -> Built:
    """Ask for the answers that are still due, train a model if there is none, and certify it.

    The `validation` cases of the result are the certificate's sample, labelled by the expert.
    """
    asking = _Asking(dataset, source, recipe)
    cases, held_out, order = asking.cases, asking.held_out, asking.order
    policy, limits, is_given = asking.given, asking.limits, asking.given is not None
    if policy is None:
        asking.ask(order[: asking.reserved])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            asking.train(recipe, np.arange(len(dataset.train)), asks_actively)
    asking.ask(order)
    # Only an unbroken run of the draw is a random sample.
    rows = order[: np.append(asking.said[order] == NO_ANSWER, True).argmax()]
    said, dataset = asking.sorted_classes()
    taught = np.flatnonzero(said[: held_out[0]] >= 0)
    cases = replace(cases, labels=said)
    require(
        (said[rows] >= 0).any() and (is_given or len(np.unique(said[taught])) > 1),
        f"The answers are too few, or all alike. Certifying {limits[0]:.1%} agreement takes at "
        f"least {asking.needed:,} about random cases"
        + ("." if is_given else ", and others, of two classes or more, to train a model on.")
        + " Raise label_budget.",
    )
    if policy is None:
        policy = _policy(dataset, source, recipe, cases.take(taught))
        # Also those without an answer, since a strategy may have left only the easy ones.
        note_fitted_cases(policy, dataset.train)

    output, places = policy.predict(cases.take(held_out)), rows - held_out[0]
    gains, differs = output.gain[:, 0], output.prediction[places] != said[rows]
    groups = asking.groups
    if groups is None:
        groups = copies(cases.inputs[rows], output.model_confidence[places], differs)
    elif 0 < asking.recorded[order].mean() < 1:
        # The table's own answers may have been given a group at a time.
        groups = cases.take(rows).groups
    sample = Sample(gains[places], differs, groups)
    threshold = certified_threshold(sample, *limits) if asking.is_random else DEFER_ALL
    if not is_given and threshold not in (DEFER_ALL, KEEP_ALL):
        # A matrix product rounds differently for a lone case, which must not cross the threshold.
        threshold -= CLEARANCE
    policy.rule = replace(policy.rule, threshold=threshold)
    policy.choices["threshold"] = threshold
    gain = policy.predict(cases).gain
    defers = gain[:, 0] > 0
    policy.note_demand(gain[held_out])
    larger = [len(rows) * times for times in (2, 5)] if threshold != DEFER_ALL else []
    certificate = Certificate(
        target=limits[0],
        confidence=limits[1],
        certified=threshold != DEFER_ALL,
        is_random=asking.is_random,
        answers=len(rows),
        answers_needed=answers_needed(groups, *limits),
        training_answers=len(taught),
        disagreements=int((sample.differs & ~defers[rows]).sum()),
        kept=float(1 - defers[held_out].mean()),
        cases=len(cases),
        calls=int((defers | (said != NO_ANSWER)).sum()),
        outlook=[(size, kept_with(size, sample, gains, *limits)) for size in larger],
    )
    policy.metadata.agreement = dict(certificate)
    known = np.flatnonzero(said != NO_ANSWER)
    ledger = Ledger(cases.ids, source.experts)
    ledger.record(known, np.zeros_like(known), said[known], asking.rounds[known])
    return Built(policy, ledger, [], cases.take(rows))


def check_budget(dataset: Dataset, source: AnswerSource, recipe: Recipe) -> None:
    """Raise, as `certify` does before it asks, if no answers could certify the target."""
    _Asking(dataset, source, recipe)


def _is_given(model: Any) -> bool:
    is_trained = isinstance(model, UserEstimator) and is_fitted(model.estimator)
    return is_trained or isinstance(model, PrecomputedClassifier)


def _policy(dataset: Dataset, source: AnswerSource, recipe: Recipe, cases: Cases) -> Policy:
    task, model, seed = Task.of(dataset, source.experts), recipe.tabular_model, recipe.settings.seed
    assert model is not None
    model.check(task)
    if isinstance(model, UserEstimator):
        model = _naming(model, dataset.classes)
    fitted, _ = model.cross_predict(cases, task, seed)
    # Any `least_confidence` makes the policy refuse a cap, which would void the certificate.
    # Ids can be missing or reused, so the certified routes depend on the inputs alone.
    rule = Rule(jitter=CLEARANCE, jitter_by_inputs=True, least_confidence=0.0)
    # For a model that is trained here, the margin ranks cases better than the confidence does.
    kind = ThresholdRouter if _is_given(model) else MarginRouter
    router = kind(accuracy=np.ones(1, np.float32))
    choices = {"model": fitted.name} if fitted.name else {}
    policy = Policy(None, rule, choices, task=task, classifier=fitted.classifier, router=router)
    policy.metadata.preprocessing = dataset.preprocessing
    return policy


def _naming(model: UserEstimator, classes: Any) -> UserEstimator:
    """The estimator, told of the classes that the answers have added."""
    is_same = [*map(str, model.classes)] == list(classes)
    return model if is_same else replace(model, classes=list(classes))


class _Asking:
    """What the expert has `said` about each case so far, and how many answers are `left`.

    The certificate's sample is drawn from the `held_out` cases, in `order`.
    """

    def __init__(self, dataset: Dataset, source: AnswerSource, recipe: Recipe) -> None:
        settings, is_given = recipe.settings, _is_given(recipe.tabular_model)
        assert settings.agreement is not None
        self.limits = settings.agreement, settings.agreement_confidence
        self.cases, self._dataset = dataset.train.then(dataset.validation), dataset
        self._oracle, self.left, held = source.oracle, source.to_buy, source.held
        self.said, self.rounds = held.dense()[:, 0], held.dense(held.rounds, 0)[:, 0]
        self._lots = case_uniforms(self.cases.keys, settings.seed, "labelled")
        self.recorded = np.zeros(len(self.cases), bool)
        if dataset.recorded:
            columns = [dataset.recorded[split][:, 0] for split in ("train", "validation")]
            self.recorded = np.concatenate(columns) != NO_ANSWER
        self.offered = self.said != NO_ANSWER
        if self._oracle is not None:
            self.offered |= self._oracle.available[:, 0]
        self.given = _policy(dataset, source, recipe, self.cases) if is_given else None
        self.held_out = np.arange(0 if is_given else len(dataset.train), len(self.cases))
        self.order, self.is_random = self._draw(source.unanswered)
        self.groups = None if self.cases.groups is None else self.cases.groups[self.order]
        self.needed = answers_needed(self.groups, *self.limits)
        total = self.left + int((self.said != NO_ANSWER).sum())
        # Of the answers, a third certifies a model that is trained here, or at most half.
        self.reserved = max(total // 3, min(self.needed, total // 2))
        if settings.label_budget or not self.recorded[self.offered].all():
            self._check_budget(settings.label_budget or 0, total)

    def _draw(self, unanswered: Sequence[int]) -> tuple[np.ndarray, bool]:
        """The order in which to take the cases, and whether it gives a random sample."""
        order, drawn = self.by_lot(self.held_out), self._dataset.random_sample
        if drawn is not None and drawn[order].any() and not self.offered.all():
            return order[drawn[order]], True
        if not (self.recorded.all() or looks_random(self.recorded, self.cases, self.given)):
            # Where any case can be asked about, the draw is random whatever was answered before.
            return order, bool(self.offered.all())
        # Earlier draws come before the rows that the table has gained since, unless a strategy
        # chose among them or the model's output shows a selection. A skipped question stays a gap.
        earlier = self.said != NO_ANSWER
        earlier[list(unanswered)] = True
        if self.rounds[order].any() or not looks_random(earlier, self.cases, self.given, 0):
            earlier[:] = False
        return order[np.lexsort((~earlier[order], ~self.recorded[order]))], True

    def _check_budget(self, budget: int, total: int) -> None:
        aim = (
            f"Certifying {100 * self.limits[0]:g}% agreement takes at least {self.needed:,} answers"
            f" about random cases{'' if self.given else ' that train no model'}"
        )
        why = GROUPS_COUNT_ONCE * (self.needed > answers_needed(None, *self.limits))
        require(
            self.needed <= len(self.order),
            f"{aim}, and there are only {len(self.order):,} such cases. Add more, or lower the "
            f"target.{why}",
        )
        due = int((self.said[self.order[: self.needed]] == NO_ANSWER).sum())
        lacking = max(due - self.left, 2 * self.needed - total if due and not self.given else 0)
        paid = int(((self.said != NO_ANSWER) & ~self.recorded).sum())
        enough = max(budget, paid + self.left) + lacking
        require(
            lacking <= 0,
            f"{aim}, even if the model is always right. Raise label_budget (--ask on the command "
            f"line) to {enough:,} or more, or lower the target.{why}",
        )

    @property
    def classes(self) -> list[str]:
        """A function's answers may add to them."""
        return list(getattr(self._oracle, "classes", self._dataset.classes))

    def sorted_classes(self) -> tuple[np.ndarray, Dataset]:
        """The answers and the data set, with classes whose order does not depend on the draw."""
        classes = self.classes
        if len(classes) == len(self._dataset.classes):
            return self.said, self._dataset
        names = sorted_names(classes)
        places = np.array([*map(names.index, classes), ABSTAINED, NO_ANSWER])
        return places[self.said], replace(self._dataset, classes=names)

    def by_lot(self, rows: np.ndarray) -> np.ndarray:
        rows = rows[self.offered[rows]]
        return rows[np.argsort(self._lots[rows], kind="stable")]

    def ask(self, rows: np.ndarray, round_number: int = 0) -> None:
        """About the first of these that have no answer, as far as the budget goes."""
        rows = rows[self.said[rows] == NO_ANSWER][: self.left]
        if len(rows) and self._oracle is not None:
            self._oracle.chooses = round_number > 0
            self.said[rows] = self._oracle.ask(rows, np.zeros(len(rows), int))
            self.rounds[rows], self.left = round_number, self.left - len(rows)

    def train(self, recipe: Recipe, rows: np.ndarray, asks_actively: bool) -> None:
        """Spend the budget in growing rounds, each on the cases with the least margin."""
        rows = self.by_lot(rows)
        while self.left and len(unasked := rows[self.said[rows] == NO_ANSWER]):
            known = rows[self.said[rows] >= 0]
            if not asks_actively or len(unasked) <= self.left:
                # What a strategy has passed over is no random sample either.
                self.ask(unasked, self.rounds.max() + self.rounds.any())
            elif len(known) < _FIRST_ROUND // 2 or len(np.unique(self.said[known])) < 2:
                self.ask(unasked[: min(_FIRST_ROUND, math.ceil(self.left / 2))])
            else:
                best = np.sort(self._probabilities(recipe, known, unasked), axis=1)
                chosen = unasked[np.argsort(best[:, -1] - best[:, -2], kind="stable")]
                size = max(_FIRST_ROUND // 2, round(_GROWTH * len(known)))
                self.ask(chosen[:size], self.rounds.max() + 1)
            if recipe.hardware.progress:
                log.info(f"queries: {self.left:,} answers left")

    def _probabilities(self, recipe: Recipe, known: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From one quick fit, since only the final model needs cross-validation."""
        cases, model = replace(self.cases, labels=self.said), recipe.model
        if isinstance(model, UserEstimator):
            fitted = _naming(model, self.classes).fitted_to(
                cases.take(known), None, recipe.settings.seed
            )
            return np.exp(fitted.logits(cases.take(rows).raw))
        inputs = cases.inputs.reshape(len(cases), -1)
        fit = Logistic(C=getattr(model, "C", 1.0))._logistic(inputs[known], self.said[known], None)
        return fit.model.predict_proba(inputs[rows])
