"""A linear model and boosted trees as tensors, so that they store and export like a network."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.formulas.front import with_log_probabilities


class Front(nn.Module):
    """Flattens each case, and appends a fitted classifier's log-probabilities to it.

    The logits are a linear function of the features, plus a leaf of each tree. A case moves to
    `branches[node, 1]` if its feature is above the node's threshold, and a leaf leads to itself.
    """

    centre: Tensor
    scale: Tensor
    weight: Tensor  # (D, K)
    bias: Tensor
    roots: Tensor  # (T,), deepest tree first
    tree_classes: Tensor  # (T, K): the weight of each tree in each logit
    feature: Tensor
    threshold: Tensor
    branches: Tensor
    value: Tensor

    def __init__(self, input_shape: Any, levels: Any, tensors: dict[str, Tensor]) -> None:
        """`levels` counts, for each depth, the trees that reach below it."""
        super().__init__()
        self.input_shape, self.levels = tuple(input_shape), tuple(levels)
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @classmethod
    def of(
        cls,
        input_shape: tuple[int, ...],
        scaling: tuple[float, float],
        weight: np.ndarray,
        bias: np.ndarray,
        trees: list[tuple[np.ndarray, np.ndarray]],
    ) -> Self:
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
        threshold = np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold)
        numbers = {
            "centre": scaling[0],
            "scale": scaling[1],
            "weight": weight,
            "bias": bias,
            "tree_classes": np.reshape([shares for _, shares in trees], (-1, len(bias))),
            "threshold": threshold,
            "value": field("value"),
        }
        places = {"roots": roots, "feature": field("feature_idx"), "branches": branches}
        tensors = {name: torch.tensor(v, dtype=torch.float32) for name, v in numbers.items()}
        tensors |= {name: torch.tensor(v.astype(np.int64)) for name, v in places.items()}
        levels = [int((depths > depth).sum()) for depth in range(depths.max(initial=0))]
        return cls(input_shape, levels, tensors)

    def content(self) -> dict[str, Any]:
        """The arguments that make it again."""
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        return {"input_shape": self.input_shape, "levels": self.levels, "tensors": tensors}

    def forward(self, inputs: Tensor) -> Tensor:
        return with_log_probabilities(self, inputs.flatten(1).float())
