"""A policy's networks as tensors and plain values, and back."""

import copy
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from deferkit.core.components import build, convert, describe, locate, target_of
from deferkit.core.errors import UserError, require
from deferkit.core.task import Task
from deferkit.networks.base import restoring
from deferkit.networks.inference import device_of
from deferkit.networks.module import ModuleInstance
from deferkit.policy.scorers import Scorer
from deferkit.policy.tensor_files import save_tensors


def save_scorers(
    path: Path, header: dict[str, Any], scorer: Scorer | None, baseline: Scorer | None
) -> None:
    content = header | _content(scorer, {})
    save_tensors(path, content | {"baseline": _content(baseline, content["weights"])})


def restored_scorer(content: dict[str, Any], modules: Mapping[str, nn.Module]) -> Scorer:
    kind = locate(content["scorer"], Scorer, may_import=False)
    annotations = typing.get_type_hints(kind.__init__)
    parts = {}
    for name, value in content["parts"].items():
        part = convert(value, annotations[name], name, may_import=False)
        parts[name] = _with_module(part, name, modules.get(name))
    with restoring():
        scorer = kind(build(content["task"], Task, "task", may_import=False), **parts)
    try:
        scorer.load_state_dict(content["weights"])
    except RuntimeError as error:
        reason = str(error).splitlines()[-1].strip(" \t.")
        raise UserError(
            f"The policy's weights do not fit its networks as they are now built ({reason}). "
            "Give them the layers that they were trained with, or retrain."
        ) from error
    return scorer


def modules_in(scorer: Scorer | None) -> dict[str, nn.Module]:
    """The user's own instances, which loading must be given."""
    parts = {} if scorer is None else scorer.parts
    return {k: vars(v)["module"] for k, v in parts.items() if isinstance(v, ModuleInstance)}


def on_cpu(policy: Any) -> Any:
    """A policy like this one, with a copy of any networks that are on another device."""
    moved = copy.copy(policy)
    if policy.scorer is not None and device_of(policy.scorer).type != "cpu":
        moved.scorer = copy.deepcopy(policy.scorer).cpu()
    moved.baseline = policy.baseline and on_cpu(policy.baseline)
    return moved


def _content(scorer: Scorer | None, stored: dict[str, torch.Tensor]) -> dict[str, Any]:
    if scorer is None:
        return {}
    weights = {name: tensor.cpu() for name, tensor in scorer.state_dict().items()}
    # torch stores a tensor once, however often it is referred to.
    shared = {k: stored[k] for k in stored.keys() & weights.keys() if stored[k].equal(weights[k])}
    return {
        "scorer": target_of(type(scorer)),
        "task": describe(scorer.task),
        "parts": describe(scorer.parts),
        "weights": weights | shared,
    }


def _with_module(part: Any, key: str, module: nn.Module | None) -> Any:
    if not isinstance(part, ModuleInstance):
        require(module is None, f"This policy builds its own {key}. Load it without {key}=.")
        return part
    if not isinstance(module, nn.Module):
        raise UserError(
            f"This policy's {key} was an instance of {part.factory}, and the file holds only its "
            f"weights. Load it in Python with one like it: Deferrer.load(path, {key}=MODULE)."
        )
    return ModuleInstance.of(module)
