"""A linear model and boosted trees, with the weights of a `Front`."""

import math
from typing import Any

import numpy as np

from deferkit.formulas.arrays import Array, joined, namespace, picked, special

# Keeps a class that the model never saw, or rules out, from giving an infinite logit.
LEAST_LOG_PROBABILITY = math.log(1e-6)


def with_log_probabilities(front: Any, flat: Array) -> Array:
    features = (flat - front.centre) / front.scale
    logits = features @ front.weight + front.bias
    if len(front.roots):
        logits = logits + _leaf_values(front, features) @ front.tree_classes
    return joined(features, special(logits).log_softmax(logits, 1).clip(min=LEAST_LOG_PROBABILITY))


def _leaf_values(front: Any, features: Array) -> Array:
    node = namespace(features).broadcast_to(front.roots, (features.shape[0], len(front.roots)))
    settled, branches = [], front.branches.reshape(-1)
    for trees in front.levels:
        settled.append(node[:, trees:])
        node = node[:, :trees]
        above = picked(features, front.feature[node]) > front.threshold[node]
        node = branches[2 * node + above]
    return front.value[joined(node, *reversed(settled))]


def logits_of(chances: np.ndarray, seen: np.ndarray, classes: int) -> np.ndarray:
    """Log-probabilities of all the classes, from the probabilities of those in `seen`."""
    logits = np.full((len(chances), classes), LEAST_LOG_PROBABILITY, dtype=np.float32)
    logits[:, seen] = np.log(np.maximum(chances, np.exp(LEAST_LOG_PROBABILITY)))
    return logits
