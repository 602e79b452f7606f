"""The stages between whose epochs questions are asked."""

import warnings
from dataclasses import replace
from typing import Any

from deferkit.active.callback import QueryCallback, UnspentBudget
from deferkit.deferral.pool_view import PoolView
from deferkit.deferral.query_loop import QueryLoop, Round
from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.modules import ExpertModule
from deferkit.training.stage import Stage


def ask_while_training(
    method: Method, setup: TrainingSetup, loop: QueryLoop
) -> tuple[TrainingSetup, dict[int, Round]]:
    callback = QueryCallback(loop.oracle, loop.strategy, loop.budget, rule=loop.rule)
    stage = method.first_stage(setup)
    # The rest of the budget is spent afterwards.
    with warnings.catch_warnings(action="ignore", category=UnspentBudget):
        setup.fitter.fit(replace(stage, callbacks=[*stage.callbacks, callback]))
    classifier: Any = stage.module.classifier
    view = PoolView(classifier.to(setup.fitter.device), setup.data, callback.last_view)
    # A label-aware curve needs each round's expert model as the final classifier sees it.
    seen = callback.rounds if method.trains_rejector else []
    rounds = [Round(int(r["round"]), int(r["answers_used"]), r["disagreement"]) for r in seen]
    after = replace(setup, known_view=view, first_module=stage.module.cpu())
    return after, {entry.number: entry for entry in rounds}


def ask_through_trained_classifier(setup: TrainingSetup, loop: QueryLoop) -> TrainingSetup:
    """The rejector trains for an epoch on the answers so far, after each round."""
    view, rejector = setup.pool_view, setup.starting_rejector()
    callback = QueryCallback(loop.oracle, loop.strategy, loop.budget, rule=loop.rule, view=view)
    answered = setup.data.view(answered_only=bool(loop.latest(view).disagreement))
    module = ExpertModule(rejector, setup.optimisation)
    with warnings.catch_warnings(action="ignore", category=UnspentBudget):
        setup.fitter.fit(Stage("queries", module, answered, loop.rounds_left(), [callback]))
    return replace(setup, known_view=view, trained_rejector=rejector)
