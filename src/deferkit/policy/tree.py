"""A decision tree as a scorer."""

import torch
from torch import Tensor

from deferkit.core.task import Task
from deferkit.losses import Probabilities
from deferkit.policy.scorers import Scorer


class TreeScorer(Scorer):
    """A case moves to `branches[node, 1]` if its feature is above the node's threshold.

    Both branches of a leaf lead back to it. Each leaf holds the probabilities for all of its cases.
    """

    feature: Tensor
    threshold: Tensor
    branches: Tensor
    classes: Tensor
    experts: Tensor
    gain: Tensor

    def __init__(self, task: Task, nodes: int, depth: int) -> None:
        super().__init__(task, nodes=nodes, depth=depth)
        self.depth = depth
        self.register_buffer("feature", torch.zeros(nodes, dtype=torch.long))
        self.register_buffer("threshold", torch.zeros(nodes))
        self.register_buffer("branches", torch.arange(nodes)[:, None].repeat(1, 2))
        self.register_buffer("classes", torch.zeros(nodes, len(task.classes)))
        self.register_buffer("experts", torch.zeros(nodes, len(task.experts)))
        self.register_buffer("gain", torch.zeros(nodes, len(task.experts)))

    def forward(self, inputs: Tensor) -> Probabilities:
        features = inputs.flatten(1).float()
        node = torch.zeros_like(features[:, 0], dtype=torch.long)
        for _ in range(self.depth):
            above = features.gather(1, self.feature[node, None])[:, 0] > self.threshold[node]
            node = self.branches[node, above.long()]
        return Probabilities(self.classes[node], self.experts[node], self.gain[node])

    def parameter_counts(self) -> dict[str, int]:
        return {"classifier": len(self.feature), "rejector": 0}
