"""Active learning for any method: ask, and then train on what the answers imply."""

import numpy as np

from deferkit.deferral.query_loop import QueryLoop, Round
from deferkit.methods.base import Method
from deferkit.methods.setup import TrainingSetup
from deferkit.networks import Shared
from deferkit.training.progress import tell


def ask_the_expert(
    method: Method, setup: TrainingSetup, loop: QueryLoop, can_wait: bool = True
) -> tuple[TrainingSetup, list[Round]]:
    """DoD's two stages. The setup that comes back has imputed feedback on every case."""
    live = loop.strategy.live
    rounds: dict[int, Round] = {}
    if can_wait and (method.trains_rejector if live == "auto" else live):
        from deferkit.methods.query_stages import ask_while_training

        setup, rounds = ask_while_training(method, setup, loop)
    elif method.trains_rejector and loop.rounds_left() and not isinstance(setup.rejector, Shared):
        from deferkit.methods.query_stages import ask_through_trained_classifier

        setup = ask_through_trained_classifier(setup, loop)
    # What is left: there was no network to train between rounds, or its training stopped early.
    view, ledger = setup.pool_view, setup.data.ledger
    while len(ledger) < loop.budget and loop.step(view):
        if setup.fitter.hardware.progress:
            tell(f"queries: {len(ledger)} of {loop.budget} answers")
    if len(ledger) < loop.budget:
        tell(f"queries: no disagreement is left after {len(ledger)} of {loop.budget} answers")
    numbers = np.unique(ledger.bought.rounds).tolist()
    return setup.with_imputed_answers(), [rounds.get(n) or loop.assess(view, n) for n in numbers]
