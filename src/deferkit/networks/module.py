"""Any `nn.Module` as an architecture: a class with its arguments, or an instance."""

import copy
import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import InitVar, dataclass, field
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from deferkit.core.components import NOT_FIELDS, build, chosen, describe, locate, resolve, target_of
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.task import Task
from deferkit.networks.base import Architecture, Network
from deferkit.networks.calling import logits_in
from deferkit.networks.inference import evaluating

_CASES_TRIED = 3
_NAMES_FOR_OUTPUTS = (
    "num_classes",
    "n_classes",
    "classes",
    "outputs",
    "out_features",
    "num_outputs",
)


class ModuleNetwork(Network):
    """The embedding is the input of the Linear layer that gives the logits, or else the logits."""

    def __init__(self, task: Task, module: nn.Module, outputs: int, description: Any) -> None:
        super().__init__(task, module, nn.Identity(), description)
        batch = torch.zeros(_CASES_TRIED, *task.input_shape)
        _check_outputs(module, batch, outputs)
        self.last_layer = _layer_of_logits(module, batch)

    def forward(self, inputs: Tensor) -> Tensor:
        return self._logits(self.standardise(inputs))

    def logits_and_embedding(self, standardised: Tensor) -> tuple[Tensor, Tensor]:
        if self.last_layer is None:
            logits = self._logits(standardised)
            return logits, logits
        given: list[Tensor] = []
        layer = self.body.get_submodule(self.last_layer)
        with layer.register_forward_pre_hook(lambda _, inputs: given.extend(inputs)):
            return self._logits(standardised), given[-1]

    def _logits(self, standardised: Tensor) -> Tensor:
        # Images arrive in channels-last order, on which the common `x.view(len(x), -1)` fails.
        return logits_in(self.body(standardised.clone(memory_format=torch.contiguous_format)))


@dataclass(frozen=True, kw_only=True)
class _WholeModule(Architecture):
    """A module that gives the logits itself, so that there is no head to add."""

    factory: str

    @abstractmethod
    def _module(self, outputs: int) -> nn.Module: ...

    def body(self, task: Task) -> tuple[nn.Module, int]:
        return self._module(len(task.classes)), len(task.classes)

    def _network(self, task: Task, outputs: int) -> Network:
        return ModuleNetwork(task, self._module(outputs), outputs, describe(self))


@dataclass(frozen=True, kw_only=True)
class ModuleClass(_WholeModule):
    """An `nn.Module` subclass that takes standardised float32 inputs to (N, outputs) logits.

    The number of outputs is passed as `num_classes`, `n_classes`, `classes`, `outputs`,
    `out_features` or `num_outputs`, whichever the constructor takes, unless it is given.

    Args:
        factory: The dotted name of the class, whose module must have been imported, or of one of
            the classifiers in `torchvision.models`.
        arguments: Plain values for its constructor.
    """

    arguments: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            require(
                _is_plain(value),
                f"The argument {name} of {self.factory} is {value!r}, but a policy stores only "
                "numbers, text, and lists and mappings of those. Build it in the constructor.",
            )

    def _module(self, outputs: int) -> nn.Module:
        make: Callable[..., nn.Module] | None = _torchvision_builder(self.factory)
        if make is None:
            # The name may come from a stored file, so nothing is ever imported here.
            make = locate(self.factory, nn.Module, may_import=False)
            names = [n for n in _NAMES_FOR_OUTPUTS if n in inspect.signature(make).parameters]
        else:
            names = ["num_classes"]
            require(
                not self.arguments.get("weights") and not self.arguments.get("pretrained"),
                f"{self.factory} is built without pretrained weights. For those, choose timm "
                "with pretrained=true.",
            )
        try:
            return make(**dict.fromkeys(names[:1], outputs) | copy.deepcopy(self.arguments))
        except Exception as error:
            raise UserError(
                f"Cannot build {self.factory} from {self.arguments} ({reason_of(error)}). Check "
                "its arguments. On the command line one is added as +model.NAME=VALUE or "
                "+rejector.NAME=VALUE, after model=module or rejector=module."
            ) from error


@dataclass(frozen=True, kw_only=True)
class ModuleInstance(_WholeModule):
    """A module that is already built. Each network is a copy that starts from its weights.

    A saved policy holds only the weights, so `Deferrer.load` must be given a module like it.

    Args:
        factory: The dotted name of its class, for the record.
        module: Takes standardised float32 inputs to (N, outputs) logits. It is never changed.

    Example:
        >>> mine = nn.Linear(4, 2)
        >>> network = ModuleInstance.of(mine).classifier(Task((4,), ("no", "yes")))
        >>> network.body is mine, network.body.weight.equal(mine.weight)
        (False, True)
    """

    # Not a field, so that no description holds it.
    module: InitVar[nn.Module | None] = None

    def __post_init__(self, module: nn.Module | None) -> None:
        object.__setattr__(self, "module", module)

    @classmethod
    def of(cls, module: nn.Module) -> Self:
        """With the name of its class filled in."""
        return cls(factory=target_of(type(module)), module=module)

    def _module(self, outputs: int) -> nn.Module:
        module = vars(self)["module"]
        require(module is not None, f"The instance of {self.factory} was not stored. Give it anew.")
        return copy.deepcopy(module).cpu().float()


def as_architecture(given: Any, key: str, *, may_import: bool = True) -> Architecture:
    """The architecture that a user means by `model` or `rejector`.

    Args:
        given: An `Architecture`, a choice's name, an `nn.Module`, or a mapping whose `_target_`
            is an architecture, an `nn.Module` subclass or a classifier in `torchvision.models`.
        key: `model` or `rejector`.
        may_import: False for a mapping that was read from a stored file.
    """
    if isinstance(given, nn.Module):
        return ModuleInstance.of(given)
    if not isinstance(given, Mapping):
        return chosen(key, given, Architecture)
    target = str(given.get("_target_"))
    if "_target_" not in given or not _names_a_module(target, key, may_import):
        return build(given, Architecture, key, may_import=may_import)
    arguments = {name: value for name, value in given.items() if name not in NOT_FIELDS}
    return ModuleClass(factory=target, arguments=arguments)


def _check_outputs(module: nn.Module, batch: Tensor, outputs: int) -> None:
    name, wanted = type(module).__name__, (len(batch), outputs)
    try:
        with evaluating(module):
            results = [module(batch.clone())]
            # Training mode may give something else, and would move batch norm's statistics.
            results.append(copy.deepcopy(module).train()(batch.clone()))
    except Exception as error:
        raise UserError(
            f"{name} fails on a float32 batch of shape {tuple(batch.shape)} ({reason_of(error)}). "
            f"Make it take cases of shape {tuple(batch.shape[1:])}."
        ) from error
    for result in results:
        found = tuple(logits_in(result).shape)
        require(
            found == wanted,
            f"For {len(batch)} cases, {name} must give logits of shape {wanted}, but it gives "
            f"{found}. A model has an output for each class, and a rejector for each expert.",
        )
    require(
        all(isinstance(value, Tensor) for value in module.state_dict().values()),
        f"The state_dict of {name} holds more than tensors, which a policy cannot store. Keep "
        "its state in buffers.",
    )


def _layer_of_logits(module: nn.Module, batch: Tensor) -> str | None:
    calls: list[tuple[str, tuple[Tensor, ...], Tensor]] = []

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls.append((name, inputs, output))

    with ExitStack() as hooks, evaluating(module):
        for name, layer in module.named_modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(partial(note, name)))
        logits = logits_in(module(batch.clone()))
    for name, inputs, output in calls[-1:]:
        # By memory and not by value, so that a stored policy finds the same with other weights.
        if len(inputs) == 1 and output.is_set_to(logits):
            return name
    return None


def _names_a_module(target: str, key: str, may_import: bool) -> bool:
    if _torchvision_builder(target) is not None:
        return True
    found = resolve(target, may_import=may_import)
    require(
        isinstance(found, type) and issubclass(found, nn.Module | Architecture),
        f"{key}._target_ is {target}, which is not a subclass of nn.Module or Architecture. "
        "Loading a policy calls no function that a file names, so call a function of your own "
        "in the constructor of an nn.Module subclass, and name that.",
    )
    return issubclass(found, nn.Module)


def _torchvision_builder(target: str) -> Callable[..., nn.Module] | None:
    """Only the classifiers, since the other builders fetch a backbone's weights by default."""
    if not target.startswith("torchvision.models."):
        return None
    from torchvision import models

    name = target.removeprefix("torchvision.models.")
    return models.get_model_builder(name) if name in models.list_models(models) else None


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        # Hydra would build what a nested `_target_` names, and here it would stay a mapping.
        return "_target_" not in value and all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str)
