"""Choosing one batch of questions for a caller who will put them to the experts."""

import numpy as np

from deferkit.active import DoD, EntropyQueries
from deferkit.core.cases import Dataset
from deferkit.core.errors import require
from deferkit.deferral.ledger import Oracle
from deferkit.deferral.query_loop import QueryLoop
from deferkit.methods import AnswerSource, Recipe
from deferkit.methods.building import prepare, threads_for
from deferkit.methods.cross_fitted import cross_fitted


def next_questions(
    dataset: Dataset, answers: AnswerSource, recipe: Recipe, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pool rows of the `n` cases to ask about next, and the name of the expert for each."""
    dataset, recipe, _ = cross_fitted(dataset, recipe)
    setup = prepare(dataset, answers, recipe)
    data, anyone = setup.data, Oracle(np.zeros(answers.held.shape, dtype=int))
    most = int((~data.ledger.observed[: len(data.train)]).sum())
    require(1 <= n <= most, f"n is {n}, but there are {most} question(s) left to ask.")
    questions: dict[tuple[int, int], None] = {}
    # Once the expert models agree everywhere, the rest are the least predictable cases.
    with threads_for(dataset, recipe):
        for strategy in (DoD(), EntropyQueries()):
            loop = QueryLoop(data, anyone, strategy, len(data.ledger) + n, setup.rule)
            questions |= dict.fromkeys(zip(*loop.propose(setup.pool_view, n), strict=True))
    rows, experts = np.array(list(questions)[:n]).T
    return rows, np.array(data.task.experts)[experts]
