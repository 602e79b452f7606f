"""Active learning for any method: ask, and then train on what the answers imply."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from deferkit.active.callback import QueryCallback, UnspentBudget
from deferkit.deferral.pool_view import PoolView
from deferkit.deferral.query_loop import QueryLoop, Round
from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.modules import ExpertModule
from deferkit.training.progress import tell
from deferkit.training.stage import Stage


def ask_the_expert(
    method: Method, setup: TrainingSetup, loop: QueryLoop, can_wait: bool = True
) -> tuple[TrainingSetup, list[Round]]:
    """DoD's two stages. The setup that comes back has imputed feedback on every case."""
    live = loop.strategy.live
    rounds: dict[int, Round] = {}
    if can_wait and (method.trains_rejector if live == "auto" else live):
        setup, rounds = _ask_while_training(method, setup, loop)
    elif method.trains_rejector and loop.rounds_left():
        setup = _ask_through_trained_classifier(setup, loop)
    # What is left: there was no network to train between rounds, or its training stopped early.
    view, ledger = setup.pool_view, setup.data.ledger
    while len(ledger) < loop.budget and loop.step(view):
        if setup.fitter.hardware.progress:
            tell(f"queries: {len(ledger)} of {loop.budget} answers")
    if len(ledger) < loop.budget:
        tell(f"queries: no disagreement is left after {len(ledger)} of {loop.budget} answers")
    numbers = np.unique(ledger.bought.rounds).tolist()
    return setup.with_imputed_answers(), [rounds.get(n) or loop.assess(view, n) for n in numbers]


def _ask_while_training(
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


def _ask_through_trained_classifier(setup: TrainingSetup, loop: QueryLoop) -> TrainingSetup:
    """The rejector trains for an epoch on the answers so far, after each round."""
    view, rejector = setup.pool_view, setup.starting_rejector()
    callback = QueryCallback(loop.oracle, loop.strategy, loop.budget, rule=loop.rule, view=view)
    answered = setup.data.view(answered_only=bool(loop.latest(view).disagreement))
    module = ExpertModule(rejector, setup.optimisation)
    with warnings.catch_warnings(action="ignore", category=UnspentBudget):
        setup.fitter.fit(Stage("queries", module, answered, loop.rounds_left(), [callback]))
    return replace(setup, known_view=view, trained_rejector=rejector)
