"""A linear model and boosted trees as plain arrays, which store and export like a network."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from deferkit.classifiers.base import Outputs
from deferkit.core.task import Task
from deferkit.formulas.arrays import Weights
from deferkit.formulas.trees import features_and_logits


class FittedEstimator(NamedTuple):
    """A logistic regression or histogram boosting, and the features that it was given."""

    model: Any
    columns: np.ndarray


class CompiledClassifier(Weights):
    """The logits are a linear function of the features, plus a leaf of each tree.

    A case moves to `branches[node, 1]` if its feature is above the node's threshold, and a leaf
    leads to itself. `roots` has the deepest tree first, and `levels` counts, for each depth, the
    trees that reach below it. `tree_classes` is the weight of each tree in each logit.
    """

    @classmethod
    def compile(cls, fits: Sequence[FittedEstimator], task: Task, scaling: Any) -> Self:
        """The mean of the estimators' logits. `scaling` is the centre and scale of the inputs."""
        seen, classes = fits[0].model.classes_, len(task.classes)
        # With two classes, scikit-learn keeps the second one's logit alone.
        outputs = np.eye(classes)[seen[1:] if len(seen) == 2 else seen] / len(fits)
        weight = np.zeros((math.prod(task.input_shape), classes))
        bias, trees = np.where(np.isin(range(classes), seen), 0.0, -1e4), []
        for model, columns in fits:
            if hasattr(model, "coef_"):
                weight += model.coef_.T @ outputs
                bias += model.intercept_ @ outputs
                continue
            # These attributes are private, so every fit checks the result against predict_proba.
            bias += model._baseline_prediction.ravel() @ outputs
            for predictors in model._predictors:
                for predictor, weights in zip(predictors, outputs, strict=True):
                    nodes = predictor.nodes.copy()
                    nodes["feature_idx"] = columns[nodes["feature_idx"]]
                    trees.append((nodes, weights))
        linear = {"centre": scaling[0], "scale": scaling[1], "weight": weight, "bias": bias}
        return cls.of(Weights(**linear, **tree_arrays(trees, classes)).flat())

    def outputs(self, inputs: np.ndarray) -> Outputs:
        flat = inputs.reshape(len(inputs), len(self.weight)).astype(np.float32, copy=False)
        features, logits = features_and_logits(self, flat)
        return Outputs(logits, logits, features)


def tree_arrays(trees: list[tuple[np.ndarray, np.ndarray]], classes: int) -> dict[str, Any]:
    """Each tree is a pair: scikit-learn's array of its nodes, and its weight in each logit."""
    trees = sorted(trees, key=lambda tree: -int(tree[0]["depth"].max()))
    depths = np.array([nodes["depth"].max() for nodes, _ in trees], dtype=int)
    sizes = np.array([len(nodes) for nodes, _ in trees], dtype=int)
    roots = np.cumsum(sizes) - sizes

    def field(name: str) -> np.ndarray:
        return np.concatenate([np.zeros(0), *(nodes[name] for nodes, _ in trees)])

    children = np.stack([field("left"), field("right")], 1) + roots.repeat(sizes)[:, None]
    branches = np.where(field("is_leaf")[:, None], np.arange(sizes.sum())[:, None], children)
    # Rounded down, a 32-bit feature passes it exactly when it passes the 64-bit threshold.
    exact = field("num_threshold")
    threshold = exact.astype(np.float32)
    return {
        "tree_classes": np.reshape([weights for _, weights in trees], (-1, classes)),
        "threshold": np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold),
        "value": field("value"),
        "roots": roots,
        "feature": field("feature_idx").astype(np.int64),
        "branches": branches.astype(np.int64),
        "levels": (depths > np.arange(depths.max(initial=0))[:, None]).sum(axis=1),
    }
