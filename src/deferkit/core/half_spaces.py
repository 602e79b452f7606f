"""The two planes that `data=half_spaces` and its expert share."""

import numpy as np

from deferkit.core.streams import stream


def sides(inputs: np.ndarray, train: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whether each case is the expert's, and its label if not. Each plane cuts off 20 to 80%."""
    generator = stream(seed, "planes")
    normals, shares = generator.uniform(-1, 1, (2, inputs.shape[1])), generator.uniform(0.2, 0.8, 2)
    first = np.quantile(train @ normals[0], shares[0])
    second = np.quantile(train[train @ normals[0] <= first] @ normals[1], shares[1])
    return inputs @ normals[0] > first, inputs @ normals[1] > second
