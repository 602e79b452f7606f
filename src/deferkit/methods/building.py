"""From cases, answers and a recipe to a policy. Every entry point comes through here."""

import copy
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
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.bounding import HeldBack, bound_errors, check_enough_cases
from deferkit.methods.recipe import Recipe
from deferkit.methods.selective import Selective
from deferkit.methods.thresholds import fit_thresholds
from deferkit.policy.array_policy import ArrayPolicy
from deferkit.policy.drift import fitted_rows
from deferkit.training.devices import device_for, explaining_full_memory, thread_limit

if TYPE_CHECKING:
    from deferkit.deferral.pool_view import PoolView
    from deferkit.deferral.query_loop import QueryLoop, Round
    from deferkit.methods.setup import TrainingSetup
    from deferkit.training.fitting import Fitter


class Built(NamedTuple):
    policy: Any
    ledger: Ledger
    rounds: "list[Round]"
    validation: Cases
    combining: Any = None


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
    from deferkit.policy.policy import Policy

    built = PolicyBuilder(dataset, answers, recipe, fitter).build()
    return built._replace(
        policy=Policy.of(built.policy),
        validation=flat_cases(built.validation),
        combining=built.combining and Policy.of(built.combining),
    )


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
        if settings.max_error is not None:
            check_enough_cases(dataset, settings)
            self._held_back = HeldBack.of(dataset, settings.seed)
            dataset = self._held_back.dataset
        dataset = replace(dataset, test=dataset.test.take(np.arange(0)))
        is_weighted = dataset.stakes is not None or dataset.train.weights is not None
        self._rule = replace(recipe.rule, weighs_stakes=is_weighted)
        self._setup = (
            self._training_setup(dataset, answers, fitter) if recipe.needs_lightning else None
        )
        self.pool = (
            self._setup.data if self._setup else CasePool(dataset, answers.experts, settings.seed)
        )
        self._task = self.pool.task
        self.offer(answers)
        self._check(dataset)

    def offer(self, answers: AnswerSource) -> None:
        """Take the answers that are at hand now, in place of the earlier ones."""
        if self.recipe.settings.max_error is not None:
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
        if isinstance(fitted.classifier, UserEstimator) and fitted.classifier.shift is not None:
            # Its own decision threshold is part of the model, so no correction may change a class.
            self._task, pool.task = (replace(t, answer_only=True) for t in (self._task, pool.task))
        cases = with_outputs(cases, outputs)
        cases = flat_cases(cases) if self._setup else cases
        pool.train, pool.validation = cases.take(slice(train)), cases.take(slice(train, None))
        return fitted

    @cached_property
    def view(self) -> "PoolView":
        """The pool as the ordinary classifier sees it."""
        from deferkit.deferral.pool_view import PoolView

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
            combining, corrected, real = None, None, self.pool.ledger.bought
            if settings.baselines and not (settings.combine or obstacle(real, len(whole.classes))):
                combining = self._combining(policy, pool)
            if settings.baselines:
                # From the real answers alone, since a user without deferkit could impute none.
                pool = self.pool.with_answers(real)
                policy.baseline, corrected = self._baseline(pool), self._corrected(policy, pool)
        ledger, validation = self.pool.ledger, self.pool.validation
        for each in filter(None, (policy, policy.baseline, combining, corrected)):
            if fitted and self._setup:
                each.stand_on(fitted.classifier, self._task.input_shape)
            if settings.max_error is not None:
                bound_errors(each, validation, whole, settings)
        if settings.max_error is not None:
            ledger, validation = self._held_back.in_the_whole_pool(ledger, whole), whole.validation
        if fitted and fitted.name:
            policy.choices["model"] = fitted.name
        if whole.train.weights is not None and whole.stakes is None:
            policy.metadata.mean_weight = float(whole.train.weights.mean())
        if corrected:
            policy.metadata.corrected_rule = describe(corrected.rule)
        policy.metadata.fitted_rows = fitted_rows(whole.train)
        policy.metadata.preprocessing = whole.preprocessing
        return Built(policy, ledger, rounds, validation, combining)

    def _fit_router(self) -> "tuple[Any, CasePool, list[Round]]":
        pool, summary, rounds, settings = self.pool, None, [], self.recipe.settings
        if self.loop:
            rounds = self.loop.finish(self.view, self.recipe.hardware.progress)
        if self.loop or self.recipe.impute_answers:
            pool, summary = self.view.with_imputed_answers(pool), self.view.arrays
        options = {"tune_threshold": settings.tune_threshold, "combine": settings.combine}
        return self._on_arrays(self.recipe.method, pool, summary, **options), pool, rounds

    def _on_arrays(self, method: Any, pool: CasePool, summary: Any, **options: Any) -> ArrayPolicy:
        assert self.fitted is not None
        classifier: Any = self.fitted.classifier
        task = flat_task(self._task) if isinstance(classifier, UserEstimator) else self._task
        router, choices = method.fit_router(pool, summary)
        policy = ArrayPolicy(task, classifier, router, self._rule, choices)
        tune = isinstance(method, Selective)
        fit_thresholds(policy, pool, tune=tune, by_confidence=tune, all_held_out=True, **options)
        return policy

    def _train(self, setup: "TrainingSetup") -> "tuple[Any, CasePool, list[Round]]":
        from deferkit.methods.querying import ask_the_expert

        method, rounds = self.recipe.method, list["Round"]()
        if self.loop:
            setup, rounds = ask_the_expert(method, setup, self.loop, self.answers.are_prompt)
        elif self.recipe.impute_answers:
            setup = setup.with_imputed_answers()
        return method.fit(replace(setup)), setup.data, rounds

    def _combining(self, policy: Any, pool: CasePool) -> Any:
        combining = policy.with_rule(self._rule)
        fit_thresholds(
            combining, pool, tune_threshold=self.recipe.settings.tune_threshold, combine=True
        )
        return combining

    def _baseline(self, pool: Any) -> Any:
        if self._setup is None:
            return self._on_arrays(Selective(), pool, None)
        return (
            Selective()
            .fit(replace(self._setup, data=pool, tune_threshold=None, combine=False))
            .cpu()
        )

    def _corrected(self, policy: Any, pool: CasePool) -> Any:
        """The baseline again, on the model as the policy corrected it."""
        if "temperature" not in policy.choices:
            return None
        corrected = policy.with_rule(replace(self._rule, expert_accuracy=pool.usual_accuracy()))
        corrected.combiner = None
        fit_thresholds(
            corrected, pool, tune=True, by_confidence=True, all_held_out=bool(self.fitted)
        )
        return corrected

    def _training_setup(
        self, dataset: Dataset, answers: AnswerSource, fitter: "Fitter | None"
    ) -> "TrainingSetup":
        from deferkit.data.datamodule import DeferralDataModule
        from deferkit.methods.setup import TrainingSetup
        from deferkit.networks import Given
        from deferkit.training.fitting import Fitter

        recipe, settings, train = self.recipe, self.recipe.settings, len(dataset.train)
        data = DeferralDataModule(
            dataset,
            answers.experts,
            batch_size=settings.batch_size_for(train),
            seed=settings.seed,
            augment=settings.augment,
            min_epoch_steps=settings.min_epoch_steps,
        )
        return TrainingSetup(
            data,
            fitter or Fitter(recipe.hardware, callbacks=recipe.callbacks),
            Given() if recipe.tabular_model else recipe.model,  # type: ignore[arg-type]
            recipe.rejector,
            # Training may change a loss's own parameters.
            copy.deepcopy(recipe.loss),
            settings.epochs_for(train),
            recipe.optimisation,
            self._rule,
            alpha=None if settings.alpha == "auto" else settings.alpha,
            post_hoc_fee=bool(
                settings.post_hoc_fee or self._rule.weighs_stakes or settings.combine
            ),
            combine=settings.combine,
            tune_threshold=settings.tune_threshold,
        )

    def _check(self, dataset: Dataset) -> None:
        recipe, answers, setup, classes = (
            self.recipe,
            self.answers,
            self._setup,
            len(dataset.classes),
        )
        self._rule.check(self._task)
        if model := recipe.tabular_model:
            model.check(self._task)
            require(
                not recipe.settings.augment,
                "augment=true needs a network as the model. Turn it off.",
            )
            # A rejector network takes the classifier's logits as further inputs.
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
