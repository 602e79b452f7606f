"""What a router makes of a case where there are no true labels."""

from typing import Any

from deferkit.formulas.arrays import Array, Probabilities, hstack, namespace
from deferkit.formulas.expert import constant_probabilities


def margin_probabilities(accuracy: Array, logits: Array) -> Probabilities:
    """The closer the two likeliest classes are, the more is gained by deferring."""
    found, xp = constant_probabilities(accuracy, logits), namespace(logits)
    first = xp.amax(found.classes, 1)[:, None]
    is_first = found.classes == first
    is_alone = is_first.sum(1)[:, None] == 1
    second = xp.amax(xp.where(is_first & is_alone, 0, found.classes), 1)[:, None]
    return found._replace(preference=1 - (first - second))


def scaled_features(router: Any, features: Array) -> Array:
    """Each feature by its `scale`. The `words` of a case then have length 1, as in TF-IDF."""
    scaled = features * router.scale
    length = ((scaled * router.words) ** 2).sum(1)[:, None].clip(min=1e-6) ** 0.5
    return scaled * (1 - router.words + router.words / length)


def outcome_probabilities(router: Any, features: Array) -> Probabilities:
    """Two linear models: of the model being right, and of what the expert adds to that."""
    found, xp = scaled_features(router, features) @ router.weight + router.bias, namespace(features)
    gain = found[:, 1:].clip(-1, 1)
    right = xp.minimum(xp.maximum(found[:, :1], -gain), 1 - gain).clip(0, 1)
    return Probabilities(hstack(1 - right, right), right + gain)
