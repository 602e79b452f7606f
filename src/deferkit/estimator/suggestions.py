"""The questions that `Deferrer.suggest_queries` proposes."""

from typing import Any

import numpy as np

from deferkit.active import EntropyQueries
from deferkit.core.errors import require
from deferkit.deferral import Oracle, QueryLoop
from deferkit.estimator import inputs, parameters
from deferkit.estimator.frames import problem_of
from deferkit.methods.building import PolicyBuilder


def suggested_queries(
    given: dict[str, Any], X: Any, y: Any, expert: Any, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in X, and whom to ask. `given` are the parameters of the `Deferrer`."""
    chosen = parameters.strategy_of(given["strategy"])
    # Only the classifier is trained, so no method needs any answers.
    own = given | {"method": "label_aware", "max_error": None}
    problem = problem_of(own, inputs.as_pandas(X), y, expert)
    builder = PolicyBuilder(problem.dataset, problem.answers, problem.recipe)
    pool, anyone = builder.pool, Oracle(np.zeros(problem.answers.held.shape, dtype=int))
    most = int((~pool.ledger.observed[: len(pool.train)]).sum())
    require(1 <= n <= most, f"n is {n}, but there are {most} question(s) left to ask.")
    questions: dict[tuple[int, int], None] = {}
    # Once the strategy has no more to ask, the rest are the least predictable cases.
    with builder.threads():
        for strategy in (chosen, EntropyQueries()):
            loop = QueryLoop(pool, anyone, strategy, len(pool.ledger) + n, problem.recipe.rule)
            questions |= dict.fromkeys(zip(*loop.propose(builder.view, n), strict=True))
    rows, experts = np.array(list(questions)[:n]).T
    return problem.positions[rows], np.array(pool.task.experts)[experts]
