"""Active learning for any method: ask first, then train on what the answers imply."""

from dataclasses import replace

import numpy as np

from deferkit.active import QueryCallback
from deferkit.deferral.query_loop import QueryLoop, Round
from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.modules import ExpertModule
from deferkit.training.progress import tell
from deferkit.training.stage import Stage


def ask_the_expert(
    method: Method, setup: TrainingSetup, loop: QueryLoop
) -> tuple[TrainingSetup, list[Round]]:
    """DoD's two stages. The setup that comes back has imputed feedback on every case."""
    view, data, rejector = setup.pool_view, setup.data, None
    if method.trains_rejector and loop.rounds_left():
        callback = QueryCallback(loop.oracle, loop.strategy, loop.budget, rule=loop.rule, view=view)
        rejector = setup.starting_rejector()
        module = ExpertModule(rejector, setup.optimisation)
        answered = data.view(answered_only=bool(loop.latest(view).disagreement))
        setup.fitter.fit(Stage("queries", module, answered, loop.rounds_left(), [callback]))
    else:
        # With no network to train between rounds, there are no epochs to wait for.
        while loop.step(view):
            if setup.fitter.hardware.progress:
                tell(f"queries: {len(data.ledger)} of {loop.budget} answers")
    rounds = [loop.assess(view, int(number)) for number in np.unique(data.ledger.bought.rounds)]
    return replace(setup.with_imputed_answers(), trained_rejector=rejector), rounds
