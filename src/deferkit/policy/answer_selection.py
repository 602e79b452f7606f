"""What a policy sees of each case, as traits that may explain which cases got an answer."""

from functools import partial

import numpy as np
from torch import Tensor

from deferkit.core.cases import KEPT, NO_ANSWER, Cases
from deferkit.deferral.rule import Verdicts
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.estimates import Selection
from deferkit.metrics.sampling import kinds_of
from deferkit.networks.inference import in_chunks
from deferkit.policy.policy import Policy
from deferkit.policy.scorers import LabelAwareScorer

_MOST_INPUTS = 100
_MOST_CLASSES = 20
# In a larger team, only whether anyone answered is explained.
_MOST_EXPERTS = 8


def selection_of(
    policy: Policy, cases: Cases, verdicts: Verdicts[np.ndarray], decisions: Decisions
) -> Selection | None:
    """None if the answered cases look like a random sample."""
    answered = decisions.answers != NO_ANSWER
    if answered.shape[1] > _MOST_EXPERTS:
        answered = answered.any(axis=1, keepdims=True)
    if answered.all() or not answered.any():
        return None
    traits, deferred = _traits(cases, verdicts), decisions.assigned != KEPT
    kinds = np.column_stack([kinds_of(column, deferred, traits) for column in answered.T])
    if not kinds.any():
        return None
    kinds += (kinds > 0) * np.arange(kinds.shape[1]) * kinds.max()
    return Selection(kinds, _chances_right(policy, cases, verdicts))


def _traits(cases: Cases, verdicts: Verdicts[np.ndarray]) -> np.ndarray:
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


def _chances_right(policy: Policy, cases: Cases, verdicts: Verdicts[np.ndarray]) -> np.ndarray:
    """a(x, y) at the true label or, from a method that has none, its q(x)."""

    def at_label(label: int, inputs: Tensor) -> list[Tensor]:
        return [policy.scorer(policy.completed(inputs)).experts_by_label[:, :, label]]

    chances = verdicts.expert_confidence.copy()
    for label in np.unique(cases.labels) if isinstance(policy.scorer, LabelAwareScorer) else ():
        rows = np.flatnonzero(cases.labels == label)
        (chances[rows],) = in_chunks(partial(at_label, label), policy, cases.inputs[rows])
    return chances
