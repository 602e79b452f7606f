"""What a policy sees of each case, as traits that may explain which cases got an answer."""

import numpy as np

from deferkit.core.cases import KEPT, NO_ANSWER, Cases
from deferkit.deferral.rule import RouterOutput
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.estimates import Selection
from deferkit.metrics.sampling import kinds_of
from deferkit.policy.base import BasePolicy

_MOST_INPUTS = 100
_MOST_CLASSES = 20
# The rest of a larger team are explained together: whether a case's own expert answered it.
_MOST_EXPERTS = 8


def selection_of(
    policy: BasePolicy, cases: Cases, verdicts: RouterOutput[np.ndarray], decisions: Decisions
) -> Selection | None:
    """None if the answered cases look like a random sample."""
    answered = decisions.answers != NO_ANSWER
    if answered.all() or not answered.any():
        return None
    traits, deferred = _traits(cases, verdicts), decisions.assigned != KEPT
    loads = np.bincount(decisions.assigned[deferred], minlength=answered.shape[1])
    busiest = {decisions.reference, *np.argsort(-loads, kind="stable")[:_MOST_EXPERTS].tolist()}
    kinds = np.zeros(answered.shape, dtype=np.int16)
    if len(busiest) < answered.shape[1]:
        kinds[:] = kinds_of(decisions.consulted_answers != NO_ANSWER, deferred, traits)[:, None]
    for expert in busiest:
        kinds[:, expert] = kinds_of(answered[:, expert], deferred, traits)
    if not kinds.any():
        return None
    kinds = kinds + (kinds > 0) * np.arange(kinds.shape[1]) * kinds.max()
    at_label = policy.expert_accuracy(cases)
    return Selection(kinds, verdicts.expert_confidence if at_label is None else at_label)


def _traits(cases: Cases, verdicts: RouterOutput[np.ndarray]) -> np.ndarray:
    labels, predictions = cases.labels, verdicts.prediction
    commonest = np.argsort(-np.bincount(labels), kind="stable")[:_MOST_CLASSES]
    traits = [
        labels[:, None] == commonest,
        predictions[:, None] == commonest,
        labels == predictions,
    ]
    if isinstance(cases.inputs, np.ndarray) and cases.inputs.ndim == 2:
        widest = np.argsort(-cases.inputs.std(axis=0).round(3), kind="stable")[:_MOST_INPUTS]
        traits.append(cases.inputs[:, widest])
    scores = verdicts.gain.max(axis=1), verdicts.model_confidence
    return np.column_stack([*traits, *scores]).astype(np.float32)
