"""From cases, answers and a recipe to a policy. Every entry point comes through here."""

import copy
import math
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.data.case_pool import NO_TRAINING_ANSWERS, CasePool
from deferkit.deferral.combining import obstacle
from deferkit.deferral.ledger import Ledger
from deferkit.deferral.pool_view import PoolView
from deferkit.deferral.query_loop import QueryLoop, Round
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.bounding import HeldBack, bound_errors, check_enough_cases
from deferkit.methods.cross_fitted import cross_fitted
from deferkit.methods.querying import ask_the_expert
from deferkit.methods.recipe import Recipe
from deferkit.methods.selective import Selective
from deferkit.methods.setup import TrainingSetup
from deferkit.networks.inference import device_of
from deferkit.policy.policy import Policy
from deferkit.training.devices import explaining_full_memory, thread_limit
from deferkit.training.idle_fitter import idle_fitter

if TYPE_CHECKING:
    from deferkit.data.datamodule import DeferralDataModule
    from deferkit.training.fitting import Fitter


class Built(NamedTuple):
    policy: Policy
    ledger: Ledger
    rounds: list[Round]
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
        >>> len(built.ledger), built.policy.verdicts(dataset.test.inputs).gain.shape
        (30, (100, 1))
    """
    if recipe.settings.max_error is None:
        return _built(dataset, answers, recipe, fitter)
    check_enough_cases(dataset, recipe.settings)
    rest = HeldBack.of(dataset, answers, recipe.settings.seed)
    built = _built(rest.dataset, rest.answers, recipe, fitter)
    for each in filter(None, (built.policy, built.policy.baseline, built.combining)):
        bound_errors(each, built.validation, dataset, recipe.settings)
    ledger = rest.in_the_whole_pool(built.ledger, dataset)
    return built._replace(ledger=ledger, validation=dataset.validation)


def _built(
    dataset: Dataset, answers: AnswerSource, recipe: Recipe, fitter: "Fitter | None"
) -> Built:
    dataset, recipe, fitted = cross_fitted(dataset, recipe)
    plain = setup = prepare(dataset, answers, recipe, fitter)
    rounds: list[Round] = []
    with threads_for(dataset, recipe), explaining_full_memory(setup.data.batch_size):
        if loop := _query_loop(setup, answers, recipe):
            setup, rounds = ask_the_expert(recipe.method, setup, loop, answers.are_prompt)
        elif answers.oracle and answers.to_buy:
            setup.data.buy(answers.oracle, label_budget=answers.to_buy)
        if recipe.impute_answers and not loop:
            setup = setup.with_imputed_answers()
        policy = recipe.method.fit(replace(setup))
        combining, classes = None, len(dataset.classes)
        if setup.combine and policy.combiner is None:
            policy = setup.candidate(policy.scorer, **policy.choices).policy
        if recipe.settings.baselines and not (
            setup.combine or obstacle(setup.data.ledger.bought, classes)
        ):
            combining = replace(setup, combine=True).candidate(policy.scorer).policy
        if recipe.settings.baselines:
            # From the real answers alone, since a user without deferkit could impute none.
            plain = replace(plain, rule=recipe.rule, tune_threshold=None, combine=False)
            policy.baseline = Selective().fit(plain).cpu()
    if fitted is not None:
        policy.choices["model"] = fitted.name
        for each in filter(None, (policy, policy.baseline, combining)):
            each.front = copy.deepcopy(fitted.front).to(device_of(each))
    policy.extras["preprocessing"] = dataset.preprocessing
    return Built(policy, setup.data.ledger, rounds, dataset.validation, combining)


class Asker:
    """Asks the questions that `build_policy` would, and keeps the classifier between rounds."""

    def __init__(self, dataset: Dataset, recipe: Recipe, fitter: "Fitter") -> None:
        self._dataset, self._recipe, self._fitter = dataset, recipe, fitter
        self._ready: tuple[Dataset, Recipe, PoolView] | None = None

    def loop(self, answers: AnswerSource) -> tuple[QueryLoop | None, PoolView]:
        """The first call trains the classifier, or takes it from the fitter's cache."""
        dataset = self._dataset
        if self._recipe.settings.max_error is not None:
            rest = HeldBack.of(dataset, answers, self._recipe.settings.seed)
            dataset, answers = rest.dataset, rest.answers
        if self._ready is None:
            given, recipe, _ = cross_fitted(dataset, self._recipe)
            self._ready = given, recipe, prepare(given, answers, recipe, self._fitter).pool_view
        given, recipe, view = self._ready
        return _query_loop(prepare(given, answers, recipe, self._fitter), answers, recipe), view


def prepare(
    dataset: Dataset, answers: AnswerSource, recipe: Recipe, fitter: "Fitter | None" = None
) -> TrainingSetup:
    """Raises `UserError` if the parts do not fit together. Nothing is asked or trained."""
    settings, held, train = recipe.settings, answers.held, len(dataset.train)
    pool, fitter = _pool_and_fitter(recipe, fitter)
    data = pool(
        replace(dataset, test=dataset.test.take(np.arange(0))),
        answers.experts,
        batch_size=settings.batch_size_for(train),
        seed=settings.seed,
        augment=settings.augment,
        min_epoch_steps=settings.min_epoch_steps,
    )
    data.ledger.record(held.rows, held.experts, held.values, held.rounds)
    setup = TrainingSetup(
        data,
        fitter,
        recipe.model,
        recipe.rejector,
        # Training may change a loss's own parameters.
        copy.deepcopy(recipe.loss),
        settings.epochs_for(train),
        recipe.optimisation,
        replace(recipe.rule, weighs_stakes=dataset.stakes is not None),
        alpha=None if settings.alpha == "auto" else settings.alpha,
        post_hoc_fee=bool(settings.post_hoc_fee or dataset.stakes or settings.combine),
        combine=settings.combine,
        tune_threshold=settings.tune_threshold,
    )
    recipe.method.check(setup)
    if settings.combine:
        logged = getattr(dataset.recorded, "triples", {}).get("train", held)
        reason = obstacle(logged, len(dataset.classes)) or obstacle(held, len(dataset.classes))
        require(not reason, f"combine=true cannot be used: {reason}. Turn it off.")
    if recipe.needs_lightning:
        fitter.check(data, setup.optimisation)
    require(
        answers.are_prompt or recipe.strategy is None or recipe.strategy.live is not True,
        "active.live=true asks between epochs, and a person answers between commands. Remove it.",
    )
    imputes = _query_loop(setup, answers, recipe) or recipe.impute_answers
    if recipe.method.trains_rejector and not imputes and not (held.rows < train).any():
        oracle = answers.oracle if answers.to_buy else None
        require(oracle and oracle.open_questions(held)[0].min() < train, NO_TRAINING_ANSWERS)
    return setup


def threads_for(
    dataset: Dataset, recipe: Recipe, share: int | None = None
) -> AbstractContextManager[None]:
    cases, *shape = dataset.train.inputs.shape
    values = recipe.settings.batch_size_for(cases) * math.prod(shape)
    return thread_limit(recipe.hardware, values, share)


def _pool_and_fitter(
    recipe: Recipe, fitter: "Fitter | None"
) -> "tuple[type[DeferralDataModule], Fitter]":
    if not recipe.needs_lightning:
        return cast("type[DeferralDataModule]", CasePool), fitter or idle_fitter(recipe.hardware)
    from deferkit.data.datamodule import DeferralDataModule
    from deferkit.training.fitting import Fitter

    return DeferralDataModule, fitter or Fitter(recipe.hardware, callbacks=recipe.callbacks)


def _query_loop(setup: TrainingSetup, answers: AnswerSource, recipe: Recipe) -> QueryLoop | None:
    if recipe.strategy is None or answers.oracle is None:
        return None
    budget = len(answers.held) + answers.to_buy
    return QueryLoop(setup.data, answers.oracle, recipe.strategy, budget, recipe.rule)
