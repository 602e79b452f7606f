"""What the expert model sees of a case, and the probability that each expert is right."""

from typing import Any

from deferkit.formulas.arrays import (
    Array,
    Probabilities,
    Summary,
    constant,
    hstack,
    namespace,
    picked,
    special,
)

# A column of numbers is scaled to this deviation, which an even flag of 0 and 1 has too.
DEVIATION = 0.5
_LEAD = 1e-3
_OUTLIER = 4 * DEVIATION
# The work grows with the cube of the weights. Beyond this, the embedding speaks for the class.
_MOST_CLASSES = 200


def summary_of(summariser: Any, logits: Array, embedding: Array, flat: Array) -> Summary:
    components = components_of(summariser, embedding, flat)
    logits = corrected(summariser.correction, logits / summariser.temperature, components)
    return Summary(special(logits).softmax(logits, 1), components)


def components_of(summariser: Any, embedding: Array, flat: Array) -> Array:
    own = (
        flat[:, summariser.columns.places] - summariser.columns.centre
    ) / summariser.columns.scale
    parts = projected(summariser.of_embedding, embedding), projected(summariser.of_input, flat)
    return hstack(*parts, own.clip(-_OUTLIER, _OUTLIER))


def projected(projection: Any, features: Array) -> Array:
    return (features - projection.centre) @ projection.basis


def corrected(correction: Any, logits: Array, components: Array) -> Array:
    if not len(correction.of_top):
        return logits
    ones = namespace(logits).ones_like(logits[:, :1])
    top = ones * (logits.argmax(1)[:, None] == constant([*range(logits.shape[1])], logits))
    case = hstack(ones, components)
    lift = hstack(case, top) @ correction.of_top
    if len(getattr(correction, "keeps_class", ())):
        lift = namespace(logits).maximum(lift, least_lift(logits, top))
    return logits + case @ correction.by_class + top * lift[:, None]


def least_lift(logits: Array, top: Array) -> Array:
    """What can be added to the top class's logit and still leave it on top."""
    xp = namespace(logits)
    return (xp.amax(xp.where(top > 0, -xp.inf, logits), 1) - xp.amax(logits, 1) + _LEAD).clip(max=0)


def ease_of(probabilities: Array) -> Array:
    return 2 * probabilities - 1


def label_weights(classes: int) -> int:
    return classes if classes <= _MOST_CLASSES else 0


def block_widths(summariser: Any, classes: int) -> tuple[int, ...]:
    """The widths of the groups of `design`'s columns. Each group has its own prior scale."""
    components = (part.basis.shape[1] for part in (summariser.of_embedding, summariser.of_input))
    return 1, label_weights(classes), 1, *components, len(summariser.columns.places)


def design(summary: Summary, labels: Array) -> Array:
    """The features of (x, y): a constant, y, how likely the classifier finds y, and x."""
    probabilities, components = summary
    ease = ease_of(picked(probabilities, labels[:, None]))
    ones, classes = namespace(ease).ones_like(ease), label_weights(probabilities.shape[1])
    label = ones * (labels[:, None] == constant([*range(classes)], ease))
    return hstack(ones, label, ease, components)


def with_rbf_features(rbf: Any, features: Array) -> Array:
    """The features, which end in the components, followed by RBF features of those.

    Feature m is height · exp(−½ Σ precision · (component − centre)²).
    """
    if not len(rbf.heights):
        return features
    components, pull = features[:, -rbf.centres.shape[1] :], rbf.precisions * rbf.centres
    distance = components**2 @ rbf.precisions.T - 2 * components @ pull.T
    distance = distance + (pull * rbf.centres).sum(1)
    return hstack(features, rbf.heights * namespace(features).exp(-distance / 2))


def moments_by_label(head: Any, summary: Summary) -> tuple[Array, Array]:
    """The mean and variance of each score, (N, E, K), without K copies of the features."""
    probabilities, components = summary
    classes = head.mean.shape[1] - 2 - components.shape[1] - len(head.bumps.heights)
    label, slope = slice(1, classes + 1), classes + 1
    ease = ease_of(probabilities)[:, None]
    blank = namespace(ease).zeros_like(probabilities)
    shared = hstack(blank[:, :1] + 1, blank[:, :classes], blank[:, :1], components)
    shared = with_rbf_features(head.bumps, shared)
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
    """From the least probability of a right answer to the greatest."""
    return 1 - 2 * head.lapse - head.guess


def chance_right(head: Any, mean: Array, variance: Array) -> Array:
    """a(x, y), averaged over the posterior, from the moments of its score."""
    return 1 - head.lapse - span_of(head) * special(mean).ndtr(-mean / (1 + variance) ** 0.5)


def label_aware_probabilities(head: Any, summary: Summary) -> Probabilities:
    by_label = chance_right(head, *moments_by_label(head, summary))
    experts = (by_label * summary.probabilities[:, None]).sum(2).clip(max=1)
    return Probabilities(summary.probabilities, experts, experts_by_label=by_label)


def constant_probabilities(accuracy: Array, logits: Array) -> Probabilities:
    """Each expert is credited with the same accuracy on every case."""
    classes = special(logits).softmax(logits, 1)
    return Probabilities(classes, namespace(logits).ones_like(classes[:, :1]) * accuracy)
