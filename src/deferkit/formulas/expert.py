"""The chance that each expert is right, with the weights of an `ExpertHead`."""

from typing import Any

from deferkit.formulas.arrays import Array, joined, namespace, special
from deferkit.formulas.beliefs import Beliefs, Summary


def ease_of(probabilities: Array) -> Array:
    return 2 * probabilities - 1


def with_bumps(bumps: Any, features: Array) -> Array:
    """The features, which end in the components, followed by the bumps."""
    if not len(bumps.heights):
        return features
    components, pull = features[:, -bumps.centres.shape[1] :], bumps.precisions * bumps.centres
    distance = components**2 @ bumps.precisions.T - 2 * components @ pull.T
    distance = distance + (pull * bumps.centres).sum(1)
    return joined(features, bumps.heights * namespace(features).exp(-distance / 2))


def moments_by_label(head: Any, summary: Summary) -> tuple[Array, Array]:
    """The mean and variance of each score, (N, E, K), without K copies of the features."""
    probabilities, components = summary
    classes = head.mean.shape[1] - 2 - components.shape[1] - len(head.bumps.heights)
    label, slope = slice(1, classes + 1), classes + 1
    ease = ease_of(probabilities)[:, None]
    blank = namespace(ease).zeros_like(probabilities)
    shared = joined(blank[:, :1] + 1, blank[:, :classes], blank[:, :1], components)
    shared = with_bumps(head.bumps, shared)
    mean = (shared @ head.mean.T)[..., None] + ease * head.mean[:, slope, None]
    spread = (shared @ head.covariance).swapaxes(0, 1)
    diagonal = head.covariance.diagonal(0, 1, 2)
    variance = (spread * shared[:, None]).sum(2)[..., None]
    variance = variance + ease * (2 * spread[..., slope, None] + ease * diagonal[:, slope, None])
    if classes:
        mean = mean + head.mean[:, label]
        own = spread[..., label] + ease * head.covariance[:, label, slope]
        variance = variance + 2 * own + diagonal[:, label]
    return mean, variance.clip(min=0)


def span_of(head: Any) -> Array:
    """From the least chance of a right answer to the greatest."""
    return 1 - 2 * head.lapse - head.guess


def chance_right(head: Any, mean: Array, variance: Array) -> Array:
    """a(x, y), averaged over the posterior, from the moments of its score."""
    return 1 - head.lapse - span_of(head) * special(mean).ndtr(-mean / (1 + variance) ** 0.5)


def label_aware_beliefs(head: Any, summary: Summary) -> Beliefs:
    by_label = chance_right(head, *moments_by_label(head, summary))
    experts = (by_label * summary.probabilities[:, None]).sum(2).clip(max=1)
    return Beliefs(summary.probabilities, experts, experts_by_label=by_label)


def constant_beliefs(accuracy: Array, logits: Array) -> Beliefs:
    """Each expert is credited with the same accuracy on every case."""
    classes = special(logits).softmax(logits, 1)
    return Beliefs(classes, namespace(logits).ones_like(classes[:, :1]) * accuracy)
