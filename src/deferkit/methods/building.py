"""From cases, answers and a recipe to a policy. Every entry point comes through here."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from deferkit import parallel
from deferkit.classifiers.base import Fitted, with_outputs
from deferkit.classifiers.precomputed import flat_cases, flat_task
from deferkit.classifiers.user_estimator import UserEstimator
from deferkit.core.cases import Cases, Dataset
from deferkit.core.components import describe
from deferkit.core.errors import log, require
from deferkit.data.case_pool import NO_TRAINING_ANSWERS, CasePool
from deferkit.deferral.combining import obstacle
from deferkit.deferral.ledger import Ledger
from deferkit.deferral.pool_view import PoolView
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.error_bound import HeldBack
from deferkit.methods.recipe import Recipe
from deferkit.methods.router_method import RouterMethod
from deferkit.methods.selective import Selective
from deferkit.methods.thresholds import fit_thresholds
from deferkit.policy.fitted_cases import note_fitted_cases
from deferkit.policy.policy import Policy
from deferkit.training.devices import device_for, explaining_full_memory, thread_limit

if TYPE_CHECKING:
    from deferkit.deferral.query_loop import QueryLoop, Round
    from deferkit.methods.setup import TrainingSetup
    from deferkit.training.fitting import Fitter


class Built(NamedTuple):
    policy: Policy
    ledger: Ledger
    rounds: "list[Round]"
    validation: Cases
    combining: Policy | None = None


def build_policy(
    dataset: Dataset, answers: AnswerSource, recipe: Recipe, fitter: "Fitter | None" = None
) -> Built:
    """Buy answers, train, and choose on validation. The test cases are never read.

    Args:
        dataset: The cases.
        answers: The answers at hand, and where to get more.
        recipe: The method, its parts and its settings.
        fitter: Trains the stages. By default in memory, on the recipe's hardware.

    Returns:
        The `policy`, the `ledger` of the answers that it used, the query loop's `rounds`, and
        the `validation` cases as it saw them: a cross-fitted model's are out of fold. With
        baselines, `combining` is what the policy would be with `combine=true`, if it can be.

    Example:
        >>> from deferkit.core import Hardware, Settings
        >>> from deferkit.data import Interval
        >>> from deferkit.experts import IntervalExpert
        >>> from deferkit.methods import LabelAware
        >>> from deferkit.networks import Linear
        >>> dataset = Interval(cases=400).load(seed=0)
        >>> settings = Settings(epochs=3, batch_size=32, learning_rate=0.1, label_budget=30)
        >>> recipe = Recipe(settings, LabelAware(), Linear(), hardware=Hardware(progress=False))
        >>> answers = AnswerSource.of(IntervalExpert(), dataset, recipe)
        >>> built = build_policy(dataset, answers, recipe)
        >>> len(built.ledger), built.policy.predict(dataset.test.inputs).gain.shape
        (30, (100, 1))
    """
    return PolicyBuilder(dataset, answers, recipe, fitter).build()


class PolicyBuilder:
    """Making one raises `UserError` if the parts do not fit together, and trains nothing.

    A router on a model that is no network is fitted to that model's held-out outputs, on NumPy.
    Anything else is trained in stages, from a `TrainingSetup`.
    """

    def __init__(
        self,
        dataset: Dataset,
        answers: AnswerSource,
        recipe: Recipe,
        fitter: "Fitter | None" = None,
    ) -> None:
        self.recipe, self._whole, settings = recipe, dataset, recipe.settings
        self._held_back: HeldBack | None = None
        if settings.max_error is not None:
            limits = settings.max_error, settings.max_error_confidence
            self._held_back = HeldBack(dataset, *limits, settings.seed)
            dataset = self._held_back.dataset
        dataset = replace(dataset, test=dataset.test.take(np.arange(0)))
        is_weighted = dataset.stakes is not None or dataset.train.weights is not None
        self._rule = replace(recipe.rule, weighs_stakes=is_weighted)
        self._setup: TrainingSetup | None = None
        if recipe.needs_lightning:
            from deferkit.methods import setup

            self._setup = setup.TrainingSetup.of(
                dataset, answers.experts, recipe, self._rule, fitter
            )
        self.pool = (
            self._setup.data if self._setup else CasePool(dataset, answers.experts, settings.seed)
        )
        self._task, self._validation = self.pool.task, self.pool.validation
        self.offer(answers)
        self._check(dataset)

    def offer(self, answers: AnswerSource) -> None:
        """Take the answers that are at hand now, in place of the earlier ones."""
        if self._held_back:
            answers = self._held_back.answers(answers)
        self.answers, self.pool.ledger.bought = answers, answers.held
        self.loop: QueryLoop | None = None
        if self.recipe.strategy and answers.oracle:
            from deferkit.deferral import query_loop

            budget, strategy = len(answers.held) + answers.to_buy, self.recipe.strategy
            self.loop = query_loop.QueryLoop(
                self.pool, answers.oracle, strategy, budget, self.recipe.rule
            )

    def train_with(self, fitter: "Fitter | None") -> None:
        if self._setup and fitter:
            self._setup = replace(self._setup, fitter=fitter)

    def threads(self, share: int | None = None) -> AbstractContextManager[None]:
        cases, *shape = self._whole.train.inputs.shape
        values = self.recipe.settings.batch_size_for(cases) * math.prod(shape)
        return thread_limit(self.recipe.hardware, values, share)

    @cached_property
    def fitted(self) -> Fitted | None:
        """Cross-fits a model that is no network. The pool's cases then hold its outputs."""
        model, pool, train = self.recipe.tabular_model, self.pool, len(self.pool.train)
        if model is None:
            return None
        if self.recipe.hardware.progress and hasattr(model, "kinds"):
            log.info(f"model: testing {' and '.join(model.kinds)} by cross-validation")
        if isinstance(model, UserEstimator):
            model = replace(model, has_costs=self._rule.costs.matrix is not None)
        cases = pool.train.then(pool.validation)
        fitted, outputs = parallel.from_first_rank(
            lambda: model.cross_predict(cases, self._task, pool.seed)
        )
        require(
            not (self._held_back and getattr(fitted.classifier, "has_seen", False)),
            "The model seems to have been fitted to these cases, so they cannot test max_error. "
            "Pass it unfitted, or give other cases.",
        )
        if isinstance(fitted.classifier, UserEstimator) and fitted.classifier.shift is not None:
            # Its own decision threshold is part of the model, so no correction may change a class.
            self._task, pool.task = (replace(t, answer_only=True) for t in (self._task, pool.task))
        cases = with_outputs(cases, outputs)
        self._validation = cases.take(slice(train, None))
        # A rejector network takes the logits as further inputs.
        cases = flat_cases(cases) if self._setup else cases
        pool.train, pool.validation = cases.take(slice(train)), cases.take(slice(train, None))
        return fitted

    @cached_property
    def view(self) -> PoolView:
        """The pool as the ordinary classifier sees it."""
        _ = self.fitted
        return self._setup.pool_view if self._setup else PoolView(None, self.pool)

    def build(self) -> Built:
        settings, answers, whole = self.recipe.settings, self.answers, self._whole
        with self.threads(), explaining_full_memory(settings.batch_size_for(len(whole.train))):
            fitted = self.fitted
            if answers.oracle and answers.to_buy and not self.loop:
                self.pool.buy(answers.oracle, label_budget=answers.to_buy)
            policy, pool, rounds = self._train(self._setup) if self._setup else self._fit_router()
            if settings.combine and policy.combiner is None:
                policy = self._combining(policy, pool)
            combining, real = None, self.pool.ledger.bought
            if settings.baselines and not (settings.combine or obstacle(real, len(whole.classes))):
                combining = self._deployable(self._combining(policy, pool))
            if settings.baselines:
                self._add_baselines(policy, pool)
            policy = self._deployable(policy)
        ledger, validation = self.pool.ledger, self._validation
        if self._held_back:
            ledger, validation = self._held_back.in_the_whole_pool(ledger), whole.validation
        if fitted and fitted.name:
            policy.choices["model"] = fitted.name
        if whole.train.weights is not None and whole.stakes is None:
            policy.metadata.mean_weight = float(whole.train.weights.mean())
        policy.metadata.preprocessing = whole.preprocessing
        note_fitted_cases(policy, whole.train, whole.validation)
        return Built(policy, ledger, rounds, validation, combining)

    def _deployable(self, policy: Policy) -> Policy:
        """On the model for new cases, in place of its held-out logits, and within any bound."""
        if self.fitted:
            policy = replace(policy, task=self._task, classifier=self.fitted.classifier)
        if self._held_back:
            self._held_back.bound(policy, self._validation)
        return policy

    def _fit_router(self) -> "tuple[Policy, CasePool, list[Round]]":
        pool, view, rounds = self.pool, None, []
        method, settings = self.recipe.method, self.recipe.settings
        assert isinstance(method, RouterMethod)
        if self.loop:
            rounds = self.loop.finish(self.view, self.recipe.hardware.progress)
        if self.loop or self.recipe.impute_answers:
            pool, view = self.view.with_imputed_answers(pool), self.view
        policy = method.fit_policy(
            pool, self._rule, view, tune_threshold=settings.tune_threshold, combine=settings.combine
        )
        return policy, pool, rounds

    def _train(self, setup: "TrainingSetup") -> "tuple[Policy, CasePool, list[Round]]":
        from deferkit.methods.querying import ask_the_expert

        method, rounds = self.recipe.method, list["Round"]()
        if self.loop:
            setup, rounds = ask_the_expert(method, setup, self.loop, self.answers.are_prompt)
        elif self.recipe.impute_answers:
            setup = setup.with_imputed_answers()
        return method.fit(replace(setup)), setup.data, rounds

    def _combining(self, policy: Policy, pool: CasePool) -> Policy:
        combining = policy.with_rule(self._rule)
        fit_thresholds(
            combining, pool, tune_threshold=self.recipe.settings.tune_threshold, combine=True
        )
        return combining

    def _add_baselines(self, policy: Policy, pool: Any) -> None:
        """A threshold on the ordinary classifier, and another on the model as it was corrected."""
        # They get any imputed answers too: chosen ones alone would understate the expert.
        if self._setup is None:
            baseline = Selective().fit_policy(pool, self._rule)
        else:
            setup = replace(self._setup, data=pool, tune_threshold=None, combine=False)
            baseline = Selective().fit(setup).to("cpu")
        policy.baseline = self._deployable(baseline)
        if "temperature" not in policy.choices:
            return
        corrected = policy.with_rule(replace(self._rule, expert_accuracy=pool.usual_accuracy()))
        corrected.combiner = None
        fit_thresholds(
            corrected, pool, tune=True, by_confidence=True, all_held_out=bool(self.fitted)
        )
        corrected = self._deployable(corrected)
        policy.metadata.corrected_rule = describe(corrected.rule)
        policy.metadata.corrected_gains = corrected.metadata.gains

    def _check(self, dataset: Dataset) -> None:
        recipe, answers, setup = self.recipe, self.answers, self._setup
        model, classes = recipe.tabular_model, len(dataset.classes)
        self._rule.check(self._task)
        if model:
            model.check(self._task)
            require(
                not recipe.settings.augment,
                "augment=true needs a network as the model. Turn it off.",
            )
            self.pool.task = flat_task(self._task) if setup else self._task
        if setup:
            recipe.method.check(setup)
            setup.fitter.check(setup.data, setup.optimisation)
        elif recipe.hardware.accelerator not in ("auto", "cpu"):
            device_for(recipe.hardware)
        if recipe.settings.combine:
            logged = getattr(dataset.recorded, "triples", {}).get("train", answers.held)
            reason = obstacle(logged, classes) or obstacle(answers.held, classes)
            require(not reason, f"combine=true cannot be used: {reason}. Turn it off.")
        require(
            answers.are_prompt or recipe.strategy is None or recipe.strategy.live is not True,
            "active.live=true asks between epochs, and a person answers between commands. Remove "
            "it.",
        )
        has_some = (answers.held.rows < len(dataset.train)).any()
        if recipe.method.trains_rejector and not (self.loop or recipe.impute_answers or has_some):
            oracle = answers.oracle if answers.to_buy else None
            rows = oracle.open_questions(answers.held)[0] if oracle else np.zeros(0)
            require((rows < len(dataset.train)).any(), NO_TRAINING_ANSWERS)
