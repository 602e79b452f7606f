"""Between a `Deferrer`'s parameters and the recipe or the run that they stand for."""

import dataclasses
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from deferkit.active import DoD, QueryStrategy
from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.classifiers.user_estimator import is_estimator
from deferkit.core import migrations
from deferkit.core.components import describe, described
from deferkit.core.errors import UserError, require
from deferkit.core.files import plain
from deferkit.core.hardware import Hardware
from deferkit.core.run_folder import RESULT_FILE, read_record
from deferkit.core.settings import OPTIMIZER_KEYS, Settings
from deferkit.methods.recipe import PARTS, Recipe, part_of
from deferkit.policy.policy import Policy
from deferkit.training.loggers.lightning_logger import log_epoch

if TYPE_CHECKING:
    from deferkit.training.fitting import Fitter

# The parameters that have fields, each with its group in the config.
_GROUPS = {name: name for name in PARTS} | {"strategy": "active"}
_SETTINGS = {field.name for field in dataclasses.fields(Settings)}
_OF_LIGHTNING = ("optimizer", "scheduler", "callbacks", "logger", "trainer")
_OF_NETWORKS = (
    "epochs",
    "batch_size",
    "learning_rate",
    "weight_decay",
    "warmup",
    "optimizer",
    "scheduler",
    "logger",
)
_NOT_STORED = "not stored"
_KNOWN_TARGETS = re.compile(
    r"|(torch\.optim(\.lr_scheduler)?|deferkit\.modules(\.optimisation)?)\.[A-Z]\w+"
)
# All that tells the method of a policy that has neither a config nor a run's folder.
_METHOD_OF_SCORER = {
    "JointScorer": "joint",
    "UncorrectedJointScorer": "joint",
    "StagedScorer": "staged",
    "GateScorer": "triage",
    "ConfidenceScorer": "selective",
    "ThresholdRouter": "selective",
}


def recipe_of(parameters: dict[str, Any]) -> Recipe:
    seed, model = parameters["random_state"], parameters["model"]
    if parameters["agreement"] is not None and isinstance(model, str) and model == "mlp":
        # The default is a network, which cannot be certified.
        parameters = parameters | {"model": "auto"}
    settings = describe({key: parameters[key] for key in _SETTINGS & parameters.keys()})
    settings["seed"] = np.random.SeedSequence().entropy if seed is None else seed
    trainer = {"progress": False, "accelerator": parameters["device"]}
    for name in _OF_LIGHTNING:
        require(
            parameters[name] != _NOT_STORED, f"{name} was not stored in the file. Set it again."
        )
    return Recipe(
        Settings.of(settings),
        **{name: _chosen(name, parameters[name]) for name in PARTS},
        hardware=Hardware.of(trainer | (parameters["trainer"] or {})),
        optimizer=_described("optimizer", parameters["optimizer"]),
        scheduler=_described("scheduler", parameters["scheduler"]),
        callbacks=parameters["callbacks"],
        impute_answers=parameters["impute_answers"],
    )


def limits_of(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Those that take effect on a fitted router."""
    return {name: plain(parameters[name]) for name in ("max_defer", "capacity", "defer_rate")}


def strategy_of(given: Any) -> QueryStrategy:
    with suppress(UserError):
        return DoD() if given is None else part_of("active", given)
    raise UserError(
        f"strategy is {given!r}. Give a QueryStrategy, such as deferkit.active.DoD(), or the name "
        "of one, such as 'random'."
    )


def ignored(parameters: dict[str, Any], defaults: dict[str, Any], recipe: Recipe) -> list[str]:
    """The parameters that were set, and have no effect with this method and model."""
    names = list(_OF_NETWORKS) if not recipe.needs_lightning else []
    for choice in ("label_aware", "selective", "staged", "triage", "two_stage"):
        if type(part_of("method", choice)) is type(recipe.method):
            names += described("method", choice)["ignores"]
    return sorted({name for name in names if parameters[name] != defaults[name]})


def fitter_of(recipe: Recipe, logger: Any) -> "Fitter | None":
    if not recipe.needs_lightning:
        return None
    from deferkit.training.fitting import Fitter

    listener = partial(log_epoch, logger.log_metrics) if logger else None
    return Fitter(recipe.hardware, listener, callbacks=recipe.callbacks, logger=logger or None)


def storable(parameters: dict[str, Any]) -> dict[str, Any]:
    """As plain values. A module's weights are stored by the policy."""
    parts = {name: parameters[name] for name in PARTS if not isinstance(parameters[name], str)}
    parts = {name: _chosen(name, part) for name, part in parts.items()}
    # A later fit must write no file, and take no edited function's answers, on a router's word.
    unset = {"answers_file": None, "answer_file": None, "keep_answers": False}
    return describe(parameters | parts | _harmless(parameters) | unset)


def nested(parameters: dict[str, Any]) -> dict[str, Any]:
    """`model__width` and the like."""
    found: dict[str, Any] = {}
    if is_estimator(model := parameters["model"]):
        found = {f"model__{key}": value for key, value in model.get_params().items()}
    for name in (name for name in _GROUPS if not isinstance(parameters[name], nn.Module)):
        # scikit-learn leaves a wrong parameter for `fit` to refuse.
        with suppress(UserError):
            part = part_of(_GROUPS[name], parameters[name])
            found |= {f"{name}__{f.name}": getattr(part, f.name) for f in dataclasses.fields(part)}
    return found


def unnested(current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """The changes, with those to a part's fields turned into a new part."""
    whole = {key: value for key, value in changes.items() if "__" not in key}
    for key in changes.keys() - whole.keys():
        name, _, field = key.partition("__")
        require(
            name in _GROUPS, f"There is no parameter {key}. Only {', '.join(_GROUPS)} have fields."
        )
        given = (current | whole)[name]
        if is_estimator(given):
            whole[key] = changes[key]
            continue
        part = strategy_of(given) if name == "strategy" else part_of(name, given)
        fields = [each.name for each in dataclasses.fields(part)]
        require(field in fields, f"There is no parameter {key}. {name} has: {', '.join(fields)}.")
        whole[name] = dataclasses.replace(part, **{field: changes[key]})
    return whole


def of_policy(policy: Policy, path: Path, defaults: dict[str, Any]) -> dict[str, Any]:
    """The parameters that the policy at this path was made with, by `Deferrer` or by a run."""
    if policy.metadata.estimator:
        given = policy.metadata.estimator["parameters"]
    else:
        config = policy.metadata.config or _config_without_metadata(policy, path)
        keys = [key for key in defaults if key not in ("trainer", "logger")]
        given = {key: config[key] for key in keys if config.get(key) is not None}
        if config.get("agreement") is None:
            # A later fit is given its own answers, and uses them all.
            given.pop("label_budget", None)
        given |= {"random_state": config.get("seed", 0)}
        given |= {"impute_answers": "_target_" in config.get("active", {})}
        for name in {"optimizer", "scheduler"} & given.keys():
            with suppress(UserError):
                if _described(name, given[name].get("name")) == given[name]:
                    given[name] = given[name]["name"]
    given = given | _harmless(given)
    given |= {name: _part(group, given[name]) for name, group in _GROUPS.items() if name in given}
    return given | {"model": policy.estimator.estimator} if policy.estimator else given


def _described(group: str, given: Any) -> Any:
    """A choice's YAML, less the keys that stand for top-level ones. Anything else as it is."""
    if not isinstance(given, str):
        return given
    return {k: v for k, v in described(group, given).items() if k not in OPTIMIZER_KEYS}


def _harmless(parameters: dict[str, Any]) -> dict[str, Any]:
    """A file holds no object, and a later fit must run no code on its word."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, dict):
            is_known = _KNOWN_TARGETS.fullmatch(str(value.get("_target_", "")))
            return bool(is_known) and all(map(is_plain, value.values()))
        if isinstance(value, list | tuple):
            return all(map(is_plain, value))
        return value is None or isinstance(value, int | float | str)

    kept = {name: parameters[name] for name in _OF_LIGHTNING if name in parameters}
    return {name: value if is_plain(value) else _NOT_STORED for name, value in kept.items()}


def _chosen(group: str, given: Any) -> Any:
    if group == "model" and is_estimator(given):
        return PrecomputedClassifier()
    return part_of(group, given)


def _config_without_metadata(policy: Policy, path: Path) -> dict[str, Any]:
    if (path / RESULT_FILE).is_file():
        return read_record(path)["config"]
    rule, parts = policy.rule, {} if policy.scorer is None else policy.scorer.parts
    kind = type(policy.router or policy.scorer).__name__
    return {
        **migrations.described(describe(parts)),
        "method": _METHOD_OF_SCORER.get(kind, "label_aware"),
        "defer_cost": rule.costs.fees,
        "cost_matrix": rule.costs.matrix,
        "max_defer": rule.max_defer,
        "capacity": rule.capacity,
    }


def _part(group: str, stored: Any) -> Any:
    """Its name if that says everything, or if its class is the user's and is not imported."""
    if not isinstance(stored, dict):
        return stored
    name = stored.get("name", stored["_target_"])
    try:
        part = part_of(group, stored, may_import=False)
    except UserError:
        return name
    with suppress(UserError):
        if part_of(group, name) == part:
            return name
    return part
