"""Deciding from an answer and the classifier together, with the weights of a `Combiner`."""

from typing import Any

from deferkit.core.task import Costs
from deferkit.formulas.arrays import Array, Probabilities, constant, namespace, special

SMALLEST_CHANCE = 1e-6
_SUREST = 0.02, 0.98


def value_of_asking(combiner: Any, beliefs: Probabilities, costs: Costs) -> Array:
    """(N, E)."""
    xp, classes = namespace(beliefs.classes), beliefs.classes
    alone = -classes if costs.matrix is None else classes @ constant(costs.matrix, classes)
    return xp.amin(alone, 1)[:, None] - xp.amin(_losses(combiner, beliefs, costs), 3).sum(2)


def decisions_of(combiner: Any, beliefs: Probabilities, costs: Costs) -> Array:
    """(N, E, K): the decision if each expert gave each answer."""
    return _losses(combiner, beliefs, costs).argmin(3)


def confusion_of(combiner: Any, beliefs: Probabilities) -> Array:
    """(N, E, K, K), by label and then by answer."""
    classes, right = beliefs.classes, beliefs.experts_by_label
    xp, curves = namespace(classes), special(classes)
    if right is None:
        right = xp.broadcast_to(combiner.accuracy, (classes.shape[0], *combiner.accuracy.shape))
        if beliefs.experts is not None:
            usual = curves.logit((classes @ combiner.accuracy.T).clip(*_SUREST))
            shift = xp.nan_to_num(curves.logit(beliefs.experts.clip(*_SUREST)) - usual)
            right = curves.expit(curves.logit(right) + combiner.heed * shift[..., None])
    plausible = classes.clip(min=SMALLEST_CHANCE) ** combiner.tilt
    errors = combiner.errors * plausible[:, None, None]
    errors = errors * ((1 - right) / errors.sum(3))[..., None]
    return errors + right[..., None] * (combiner.errors[0] == 0)


def _losses(combiner: Any, beliefs: Probabilities, costs: Costs) -> Array:
    """By answer and then by decision, its cost times the answer's probability, up to a constant."""
    joint = (beliefs.classes[:, None, :, None] * confusion_of(combiner, beliefs)).swapaxes(2, 3)
    return -joint if costs.matrix is None else joint @ constant(costs.matrix, joint)
