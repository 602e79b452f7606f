"""A policy as a `torch.export` program, which runs where deferkit is not installed."""

import copy
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from deferkit.classifiers.base import Outputs
from deferkit.classifiers.compiled import CompiledClassifier
from deferkit.classifiers.forms import logits_and_views
from deferkit.core.cases import KEPT
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.files import atomic_path
from deferkit.formulas.arrays import Probabilities, Weights
from deferkit.formulas.blend import blended
from deferkit.formulas.combining import decisions_of
from deferkit.formulas.trees import features_and_logits
from deferkit.policy.policy import Policy
from deferkit.policy.routing import table_features

EXPORT_FORMAT = 1
DESCRIPTION_FILE = "deferkit.json"


class PolicyModule(nn.Module):
    """A policy on tensors. Its constants are buffers, so that it moves with `.to(device)`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        require(
            policy.rule.capacity is None or len(policy.task.experts) == 1,
            "This run shares cases among experts by their capacities, which takes a solver that an "
            "exported program cannot hold. Use deferkit predict, or train with capacity=null.",
        )
        self.policy = policy
        self.scorer = None if policy.scorer is None else copy.deepcopy(policy.scorer).cpu()

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        with _ConstantsAsBuffers(self):
            return self._routes(self._with_logits(inputs))

    def _with_logits(self, inputs: Tensor) -> Tensor:
        if not isinstance(self.policy.classifier, CompiledClassifier):
            return inputs
        model = _tensors(self.policy.classifier, inputs)
        # They set the shapes in the walk through the trees, so they must be plain numbers.
        model.levels = self.policy.classifier.levels.tolist()
        return torch.cat(features_and_logits(model, inputs.flatten(1).float()), dim=1)

    def _probabilities(self, inputs: Tensor) -> Probabilities:
        scorer: Any = self.scorer
        if self.policy.blend is not None:
            return blended(_tensors(self.policy.blend, inputs), scorer(inputs), inputs.float())
        if self.policy.router is None:
            return scorer(inputs)
        router = _tensors(self.policy.router, inputs)
        if scorer is not None:
            return router(Outputs(*logits_and_views(scorer.classifier, inputs)))  # type: ignore[arg-type]
        classes = len(self.policy.task.classes)
        features, logits = inputs[:, :-classes].float(), inputs[:, -classes:].float()
        return router(Outputs(logits, logits, features))  # type: ignore[arg-type]

    def _routes(self, inputs: Tensor) -> dict[str, Tensor]:
        task, rule, mean = self.policy.task, self.policy.rule, self.policy.metadata.mean_weight
        weights = task.stakes_of(inputs)
        if mean is not None:
            weights = torch.full_like(inputs.flatten(1)[:, 0], mean, dtype=torch.float32)
        probabilities = self._probabilities(inputs)
        combiner = self.policy.combiner and _tensors(self.policy.combiner, inputs)
        output = rule.apply(probabilities, weights, combiner, task.answers_of(inputs))
        expert = rule.route_tensor(output.gain)
        routes = {
            "prediction": output.prediction,
            "defer": expert != KEPT,
            "expert": expert,
            "model_confidence": output.model_confidence,
            "expert_confidence": output.expert_confidence,
            "gain": output.gain,
        }
        if combiner is not None:
            table = decisions_of(combiner, probabilities, rule.costs)
            asked = output.gain.argmax(dim=1)
            routes["decisions"] = table.gather(1, asked[:, None, None].expand_as(table))[:, 0]
        return routes


def _tensors(weights: Weights, like: Tensor) -> Any:
    """The fitted arrays as constants, in their own class."""
    # A copy is contiguous, without which `torch.export.save` warns.
    arrays = type(weights).of(weights.flat()).map(np.ndarray.copy)
    return arrays.map(lambda array: like.new_tensor(array, dtype=getattr(torch, array.dtype.name)))


class _ConstantsAsBuffers(TorchFunctionMode):
    """The first pass keeps what each `new_tensor` makes in the owner. Later ones read it there."""

    def __init__(self, owner: nn.Module) -> None:
        super().__init__()
        self._owner, self._names = owner, (f"constant{number}" for number in itertools.count())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.new_tensor:
            return func(*args, **(kwargs or {}))
        name = next(self._names)
        if not hasattr(self._owner, name):
            self._owner.register_buffer(name, func(*args, **(kwargs or {})))
        return getattr(self._owner, name)


def export(policy: Policy, path: Path) -> None:
    program = traced(PolicyModule(policy), (torch.zeros(3, *policy.task.input_shape),))
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        torch.export.save(program, file, extra_files={DESCRIPTION_FILE: description(policy)})


def traced(module: nn.Module, examples: tuple[Tensor, ...]) -> torch.export.ExportedProgram:
    """For any number of cases."""
    shapes = torch.export.ShapesCollection()
    for example in examples:
        shapes[example] = {0: torch.export.Dim.DYNAMIC}
    try:
        module.eval().requires_grad_(False)(*examples)
        program = torch.export.export(module, examples, dynamic_shapes=shapes)
    except RuntimeError as error:
        raise UserError(
            f"torch.export cannot trace this policy's networks ({reason_of(error)}). In a module "
            "of your own, write x.shape[0] for len(x), and do not branch on a tensor's values."
        ) from error
    for node in program.graph.nodes:
        # It names this machine's folders, and would be most of the file.
        node.meta.pop("stack_trace", None)
        # Tracing adds an assertion of the device to every change of type.
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            program.graph.erase_node(node)
    program.graph_module.recompile()
    return program


def description(policy: Policy) -> str:
    """The JSON that is stored with a program. Its `features` say what a table's inputs are."""
    described = {
        "format": EXPORT_FORMAT,
        "input_shape": policy.task.input_shape,
        "classes": policy.task.classes,
        "experts": policy.task.experts,
        "features": [feature.description() for feature in table_features(policy)] or None,
    }
    return json.dumps(described)
