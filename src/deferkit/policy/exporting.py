"""A policy as a `torch.export` program, which runs where deferkit is not installed."""

import copy
import itertools
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from deferkit.core.cases import KEPT
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.files import atomic_path
from deferkit.policy.policy import Policy

EXPORT_FORMAT = 1
DESCRIPTION_FILE = "deferkit.json"


class Router(nn.Module):
    """Its constants are buffers, so that the exported program moves with `.to(device)`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        require(
            policy.rule.capacity is None or len(policy.task.experts) == 1,
            "This run shares cases among experts by their capacities, which takes a solver that an "
            "exported program cannot hold. Use deferkit predict, or train with capacity=null.",
        )
        self.policy = copy.deepcopy(policy).cpu()

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        with _ConstantsAsBuffers(self):
            return self._routes(inputs)

    def _routes(self, inputs: Tensor) -> dict[str, Tensor]:
        output = self.policy(inputs)
        expert = self.policy.rule.route_tensor(output.gain)
        routes = {
            "prediction": output.prediction,
            "defer": expert != KEPT,
            "expert": expert,
            "model_confidence": output.model_confidence,
            "expert_confidence": output.expert_confidence,
            "gain": output.gain,
        }
        if self.policy.combiner is not None:
            table, asked = self.policy.decisions(inputs), output.gain.argmax(dim=1)
            routes["decisions"] = table.gather(1, asked[:, None, None].expand_as(table))[:, 0]
        return routes


class _ConstantsAsBuffers(TorchFunctionMode):
    """The first pass keeps what each `new_tensor` makes in the owner. Later ones read it there."""

    def __init__(self, owner: nn.Module) -> None:
        super().__init__()
        self._owner, self._names = owner, (f"constant{number}" for number in itertools.count())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not Tensor.new_tensor:
            return func(*args, **(kwargs or {}))
        if not hasattr(self._owner, name := next(self._names)):
            self._owner.register_buffer(name, func(*args, **(kwargs or {})))
        return getattr(self._owner, name)


def _forget_the_device(program: torch.export.ExportedProgram) -> None:
    """Tracing adds an assertion of the device to every change of type."""
    for node in program.graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
    ):
        program.graph.erase_node(node)
    program.graph_module.recompile()


def export(policy: Policy, path: Path, features: list[dict[str, Any]] | None) -> None:
    """`features` say what each input of a table's policy is. They are stored with the program."""
    program = traced(Router(policy), (torch.zeros(3, *policy.task.input_shape),))
    files = {DESCRIPTION_FILE: json.dumps(description(policy, features))}
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        torch.export.save(program, file, extra_files=files)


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
    _forget_the_device(program)
    return program


def description(policy: Policy, features: list[dict[str, Any]] | None) -> dict[str, Any]:
    task = policy.task
    return {
        "format": EXPORT_FORMAT,
        "input_shape": task.input_shape,
        "classes": task.classes,
        "experts": task.experts,
        "features": features,
    }
