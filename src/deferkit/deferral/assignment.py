"""Hand a batch of cases to experts for the largest total gain, within ceilings on their time."""

import numpy as np

from deferkit.core.cases import KEPT

# The solver takes whole numbers, so the largest gain is worth this many units.
_RESOLUTION = 1e9


def assign(gain: np.ndarray, total: int | None, capacities: np.ndarray | None = None) -> np.ndarray:
    """For each case the expert's position, or `KEPT`. `gain` is (N, E).

    `total` caps all deferrals together and `capacities` each expert's. They are ceilings: a case
    with no positive gain stays with the model.
    """
    best = gain.max(axis=1)
    assigned = np.where(best > 0, gain.argmax(axis=1), KEPT)
    total = len(gain) if total is None else total
    if capacities is not None and gain.shape[1] == 1:
        total, capacities = min(total, int(capacities[0])), None
    assigned[np.argsort(-best, kind="stable")[total:]] = KEPT
    loads = np.bincount(assigned[assigned != KEPT], minlength=gain.shape[1])
    if capacities is None or (loads <= capacities).all():
        return assigned
    return _optimal(gain.astype(float), total, capacities)


def _optimal(gain: np.ndarray, total: int, capacities: np.ndarray) -> np.ndarray:
    """As a least-cost flow: a case goes straight to the sink, or by an expert and the cap."""
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    count, experts = gain.shape
    cap, sink = count + experts, count + experts + 1
    cases, handlers = np.nonzero(gain > 0)
    savings = np.ceil(gain[cases, handlers] * (_RESOLUTION / gain.max()))
    flow = SimpleMinCostFlow()

    def connect(*tails_heads_capacities_costs: np.ndarray | int) -> np.ndarray:
        columns = np.broadcast_arrays(*map(np.atleast_1d, tails_heads_capacities_costs))
        return flow.add_arcs_with_capacity_and_unit_cost(*(c.astype(np.int64) for c in columns))

    deferrals = connect(cases, count + handlers, 1, -savings)
    connect(np.arange(count), sink, 1, 0)
    connect(count + np.arange(experts), cap, np.minimum(capacities, count), 0)
    connect(cap, sink, total, 0)
    flow.set_nodes_supplies(
        np.append(np.arange(count), sink), np.append(np.ones(count, int), -count)
    )
    if (status := flow.solve()) != flow.OPTIMAL:
        raise RuntimeError(f"The assignment solver ended with {status}.")
    taken = flow.flows(deferrals) > 0
    assigned = np.full(count, KEPT)
    assigned[cases[taken]] = handlers[taken]
    return assigned
