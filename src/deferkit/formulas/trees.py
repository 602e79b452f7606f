"""A linear model and boosted trees, with the weights of a `CompiledClassifier`."""

import math
from typing import Any

import numpy as np

from deferkit.formulas.arrays import Array, hstack, namespace, picked, special

# Keeps a class that the model never saw, or rules out, from giving an infinite logit.
LEAST_LOG_PROBABILITY = math.log(1e-6)


def features_and_logits(model: Any, flat: Array) -> tuple[Array, Array]:
    """The standardised inputs, and the log-probabilities of the classes."""
    features = (flat - model.centre) / model.scale
    logits = features @ model.weight + model.bias
    if len(model.roots):
        logits = logits + _leaf_values(model, features) @ model.tree_classes
    return features, special(logits).log_softmax(logits, 1).clip(min=LEAST_LOG_PROBABILITY)


def _leaf_values(model: Any, features: Array) -> Array:
    node = namespace(features).broadcast_to(model.roots, (features.shape[0], len(model.roots)))
    settled, branches = [], model.branches.reshape(-1)
    for trees in model.levels:
        settled.append(node[:, trees:])
        node = node[:, :trees]
        above = picked(features, model.feature[node]) > model.threshold[node]
        node = branches[2 * node + above]
    return model.value[hstack(node, *reversed(settled))]


def logits_of(probabilities: np.ndarray, seen: np.ndarray, classes: int) -> np.ndarray:
    """Log-probabilities of all the classes, from the probabilities of those in `seen`."""
    logits = np.full((len(probabilities), classes), LEAST_LOG_PROBABILITY, dtype=np.float32)
    logits[:, seen] = np.log(np.maximum(probabilities, np.exp(LEAST_LOG_PROBABILITY)))
    return logits
