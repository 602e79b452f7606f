"""The policy that `Deferrer.fit` makes."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from deferkit.core.answers import Answers
from deferkit.core.errors import require
from deferkit.core.verdict import bound_text, certificate_text
from deferkit.deferral.ledger import Oracle, answer_count
from deferkit.estimator import inputs, parameters
from deferkit.estimator.frames import Problem, problem_of
from deferkit.estimator.paid_answers import PaidAnswers
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.building import PolicyBuilder
from deferkit.methods.certificate import certify
from deferkit.policy.policy import Policy
from deferkit.policy.routing import with_limits

_NEVER_DEFERS = {"method": "label_aware", "max_defer": 0, "max_error": None, "combine": False}


def fitted_policy(
    given: dict[str, Any],
    defaults: dict[str, Any],
    X: Any,
    y: Any,
    expert: Any,
    groups: Any,
    weights: Any,
) -> Policy:
    """`given` are the parameters of a `Deferrer`. `expert` is an array, `PaidAnswers` or None."""
    require(
        given["agreement"] is None or (y is None and weights is None and expert is not None),
        "With agreement, the expert's answer is the reference and cases have no weights. Call "
        "fit(X, None, expert).",
    )
    require(
        given["classes"] is None or given["agreement"] is not None,
        "classes is for use with agreement. Here y shows the classes, so leave it out.",
    )
    strategy = parameters.strategy_of(given["strategy"])
    if expert is None:
        _warn(
            "Without the expert's answers, as in fit(X, y, expert), no case is deferred. With none "
            "yet, suggest_queries tells which cases to ask about."
        )
    is_paid = isinstance(expert, PaidAnswers)
    used = given | _NEVER_DEFERS if expert is None else given
    problem = problem_of(used, X, y, None if is_paid else expert, groups, weights)
    if is_paid and y is not None:
        problem = problem._replace(recipe=replace(problem.recipe, strategy=strategy))
    elif given["strategy"] is not None:
        _warn(
            "This fit ignores strategy, which chooses questions only in suggest_queries, and in "
            "fit(X, y, expert) with labels and a function."
        )
    dataset, recipe, answers = problem.dataset, problem.recipe, _answers(problem, expert)
    builder = None
    if y is not None:
        fitter = parameters.fitter_of(recipe, given["logger"])
        builder = PolicyBuilder(dataset, answers, recipe, fitter)
    for text in dataset.warnings:
        _warn(text)
    unused = parameters.ignored(given, defaults, recipe)
    if unused:
        _warn(f"This method and model ignore {', '.join(unused)}.")
    policy = (builder.build() if builder else certify(dataset, answers, recipe)).policy
    classes = problem.classes
    if y is None and given["classes"] is None and not hasattr(given["model"], "classes_"):
        classes = inputs.typed(policy.task.classes, _gives_text(expert))
        if policy.estimator:
            policy.classifier = replace(policy.estimator, classes=classes.tolist())
    policy.metadata.estimator = {
        "parameters": parameters.storable(given),
        "classes": classes.tolist(),
        "columns": problem.columns,
        "has_names": inputs.has_names(X),
    }
    if (bound := policy.metadata.error_bound) and not bound["supported"]:
        _warn(bound_text(bound))
    if given["defer_rate"] is not None and expert is not None:
        policy = with_limits(policy, **parameters.limits_of(given))
    if (found := policy.metadata.agreement) and not found["certified"]:
        _warn(certificate_text(found))
    return policy.to("cpu")


def _answers(problem: Problem, expert: Any) -> AnswerSource:
    """Under a budget, only a random sample of an array's answers is looked at."""
    if isinstance(expert, PaidAnswers):
        return expert.source(problem)
    held, budget = problem.answers.held, problem.recipe.settings.label_budget
    require(expert is None or len(held), "expert holds no answer. Start with suggest_queries.")
    if budget is None:
        return problem.answers
    count = answer_count(len(held), None, budget)
    return AnswerSource(Answers.of(held.shape), problem.answers.experts, Oracle(held), count)


def _gives_text(expert: Any) -> bool:
    if isinstance(expert, PaidAnswers):
        return expert.are_text
    return any(isinstance(each, str) for each in np.asarray(inputs.as_pandas(expert), object).flat)


def _warn(text: str) -> None:
    """At the line that called `Deferrer.fit`."""
    warnings.warn(text, stacklevel=4)
