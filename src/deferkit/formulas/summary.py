"""What the expert model sees of a case, with the weights of a `CaseSummariser`."""

from typing import Any

from deferkit.formulas.arrays import Array, constant, joined, namespace, special
from deferkit.formulas.beliefs import Summary

# A column of numbers is scaled to this deviation, which an even flag of 0 and 1 has too.
DEVIATION = 0.5
_OUTLIER = 4 * DEVIATION


def summary_of(lens: Any, logits: Array, embedding: Array, flat: Array) -> Summary:
    components = components_of(lens, embedding, flat)
    logits = corrected(lens.correction, logits / lens.temperature, components)
    return Summary(special(logits).softmax(logits, 1), components)


def components_of(lens: Any, embedding: Array, flat: Array) -> Array:
    own = (flat[:, lens.columns.places] - lens.columns.centre) / lens.columns.scale
    parts = projected(lens.of_embedding, embedding), projected(lens.of_input, flat)
    return joined(*parts, own.clip(-_OUTLIER, _OUTLIER))


def projected(projection: Any, features: Array) -> Array:
    return (features - projection.centre) @ projection.basis


def corrected(correction: Any, logits: Array, components: Array) -> Array:
    if not len(correction.of_top):
        return logits
    ones = namespace(logits).ones_like(logits[:, :1])
    top = ones * (logits.argmax(1)[:, None] == constant([*range(logits.shape[1])], logits))
    case = joined(ones, components)
    lift = joined(case, top) @ correction.of_top
    return logits + case @ correction.by_class + top * lift[:, None]
