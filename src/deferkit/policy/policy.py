"""A policy as a torch module, and the file that stores one with networks."""

import copy
import typing
from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from deferkit.classifiers.compiled import CompiledClassifier
from deferkit.classifiers.estimator_files import EveryType
from deferkit.classifiers.forms import NetworkClassifier
from deferkit.classifiers.precomputed import PrecomputedClassifier, flat_task
from deferkit.classifiers.user_estimator import UserEstimator
from deferkit.core.cases import Cases
from deferkit.core.components import build, convert, describe, locate, target_of
from deferkit.core.errors import UserError, log, require
from deferkit.core.large_arrays import chunk_by_chunk
from deferkit.core.records import POLICY_FILE, check_format
from deferkit.core.task import Task
from deferkit.deferral.rule import RouterOutput, Rule
from deferkit.formulas.arrays import Weights
from deferkit.formulas.combining import decisions_of
from deferkit.losses import CostSensitiveLoss
from deferkit.networks.base import restoring
from deferkit.networks.buffers import Buffers, arrays_of
from deferkit.networks.given import Front, Given, is_given
from deferkit.networks.inference import device_of, on_arrays
from deferkit.networks.module import ModuleInstance
from deferkit.policy.array_policy import DAMAGED, ArrayPolicy
from deferkit.policy.base import POLICY_FORMAT, BasePolicy, Metadata, OnProbabilities
from deferkit.policy.round_trip import check_of, verify_loaded, verify_saved
from deferkit.policy.scorers import Scorer, router_of, scorer_of
from deferkit.policy.tensor_files import load_tensors, save_tensors


class Policy(nn.Module, BasePolicy):
    """A trained router as a torch module.

    `classifier` is its network, estimator or columns, and `metadata` holds the plain values that
    are stored with it, which `extras` gives as a dict. `baseline`, if there is one, is an ordinary
    classifier that defers below a threshold, and is stored in the same file. With a `combiner`, a
    deferred case is decided from the answer and the classifier together.

    Args:
        scorer: The networks, which give probabilities for each case.
        rule: Turns those into routes.
        choices: What was chosen on validation.

    Example:
        >>> from deferkit.networks import Linear
        >>> from deferkit.policy import ConfidenceScorer
        >>> policy = Policy(ConfidenceScorer(Task((3,), ("no", "yes")), Linear(), (1.0,)), Rule())
        >>> policy.rule.route(policy.predict(np.zeros((2, 3), np.float32)).gain).tolist()
        [0, 0]
    """

    def __init__(self, scorer: Scorer, rule: Rule, choices: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.scorer, self.rule, self.choices = scorer, rule, choices or {}
        self.metadata, self.combiner = Metadata(), None
        # A compiled classifier, in the form that exports with the scorer.
        self.front: Front | None = None
        self._estimator: UserEstimator | None = None

    @classmethod
    def of(cls, policy: BasePolicy) -> "Policy":
        """Any policy as a torch module."""
        if not isinstance(policy, ArrayPolicy):
            return typing.cast(Policy, policy)
        scorer = scorer_of(policy.router, flat_task(policy.task), Given())
        module = cls(scorer, policy.rule, policy.choices).eval()
        module.stand_on(policy.classifier, policy.task.input_shape)
        module.metadata, module.combiner = policy.metadata, policy.combiner
        module.baseline = policy.baseline and cls.of(policy.baseline)
        return module

    def as_arrays(self) -> ArrayPolicy | None:
        """The same policy on NumPy, if it has no network."""
        is_plain = type(self) is Policy and type(self.rule) is Rule
        router, baseline = router_of(self.scorer), self.baseline and self.baseline.as_arrays()
        if not (is_plain and router) or bool(baseline) != bool(self.baseline):
            return None
        combiner = self.combiner and Weights.of(arrays_of(self.combiner))
        parts = self.rule, self.choices, self.metadata, combiner
        arrays = ArrayPolicy(self.task, self.classifier, router, *parts)
        arrays.baseline = baseline
        return arrays

    def stand_on(self, classifier: Any, input_shape: tuple[int, ...]) -> None:
        """Take the classifier whose logits the scorer was trained on."""
        if isinstance(classifier, CompiledClassifier):
            self.front = Front.before(input_shape, classifier).to(device_of(self))
        self._estimator = classifier if isinstance(classifier, UserEstimator) else None

    @property
    def classifier(self) -> Any:
        network = getattr(self.scorer, "classifier", None)
        if self.front is not None:
            return CompiledClassifier(
                **arrays_of(self.front), levels=np.array(self.front.levels, int)
            )
        if is_given(network):
            return self._estimator or PrecomputedClassifier(class_count=len(self.task.classes))
        return self._estimator or (None if network is None else NetworkClassifier(network))

    @property
    def task(self) -> Task:  # type: ignore[override]
        if self.front is None:
            return self.scorer.task
        return replace(self.scorer.task, input_shape=self.front.input_shape, given_logits=False)

    def completed(self, inputs: Tensor) -> Tensor:
        """What the scorer takes. Inputs that already end in log-probabilities keep those."""
        if self.front is None or inputs.shape[1:] == self.scorer.task.input_shape:
            return inputs
        return self.front(inputs)

    def forward(self, inputs: Tensor) -> RouterOutput[Tensor]:
        inputs, task = self.completed(inputs), self.scorer.task
        weights = task.stakes_of(inputs)
        if (mean := self.metadata.mean_weight) is not None:
            weights = torch.full_like(inputs.flatten(1)[:, 0], mean, dtype=torch.float32)
        given = task.answers_of(inputs)
        return self.rule.verdicts(self.scorer(inputs), weights, self.combiner, given)

    def decisions(self, inputs: Tensor) -> Tensor:
        """(N, E, K): a combining policy's decision if each expert gave each answer."""
        return decisions_of(self.combiner, self.scorer(self.completed(inputs)), self.rule.costs)

    def parameter_counts(self) -> dict[str, int]:
        """The number of weights in the classifier's network and in the rejector's."""
        return self.scorer.parameter_counts()

    def save(self, path: str | PathLike[str]) -> None:
        if arrays := self.as_arrays():
            arrays.save(path)
            return
        content, baseline = self._content(), self.baseline and Policy.of(self.baseline)._content()
        if baseline:
            # torch stores a tensor once, however often it is referred to.
            baseline["weights"] = _shared_with(content["weights"], baseline["weights"])
            if content["front"] and baseline["front"]:
                tensors = content["front"]["tensors"], baseline["front"]["tensors"]
                baseline["front"]["tensors"] = _shared_with(*tensors)
        estimator = self._estimator and describe(self._estimator.stored())
        stored = {"format": POLICY_FORMAT, **content, "estimator": estimator, "baseline": baseline}
        # Building networks draws their first weights, which must not move the caller's stream.
        with torch.random.fork_rng(devices=[]):
            # On the CPU, where it is loaded, since a GPU rounds differently.
            stored["check"] = check = check_of(
                self if device_of(self).type == "cpu" else _on_cpu(self)
            )
            try:
                reloaded = self._from_file(stored, EveryType(), _modules_in(self.scorer))
            except Exception as error:  # it may still load elsewhere, so it is written
                log.warning(f"The saved policy could not be read back here. {error}")
            else:
                verify_saved(reloaded, check)
        save_tensors(Path(path), stored)

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, trusted: Collection[str] = (), **modules: nn.Module
    ) -> "Policy":
        """A policy trained from module instances needs their like as `model` and `rejector`.

        `trusted` names the types that a stored estimator may hold, beyond the usual ones.
        """
        path = Path(path)
        path = path / POLICY_FILE if path.is_dir() else path
        require(path.is_file(), f"There is no policy at {path}. Give a finished run's folder.")
        if arrays := ArrayPolicy.load(path, trusted):
            require(
                not modules, f"This policy has no network. Load it without {[*modules, ''][0]}=."
            )
            return cls.of(arrays)
        content = load_tensors(path)
        if content is None or not (content.get("scorer") and {"format", "weights"} <= {*content}):
            raise UserError(DAMAGED.format(path))
        check_format(path, content["format"], POLICY_FORMAT)
        policy = cls._from_file(content, trusted, modules)
        verify_loaded(policy, content.get("check"))
        return policy

    @classmethod
    def _from_file(
        cls, content: dict[str, Any], trusted: Container[str], modules: Mapping[str, nn.Module]
    ) -> "Policy":
        policy = cls._from_content(content, modules)
        loss = getattr(policy.scorer, "loss", None)
        if content["format"] < 3 and isinstance(loss, CostSensitiveLoss):
            # These were read without the correction for α, and must go on deciding as they did.
            policy.scorer.loss = policy.scorer.parts["loss"] = loss.with_alpha(1.0)  # type: ignore[assignment]
        estimator, state = content.get("estimator"), policy.metadata.preprocessing
        if state and state.get("kind") == "estimator":  # where format 2 kept it
            estimator, policy.metadata.preprocessing = state, state["table"]
        for each in filter(None, (policy, policy.baseline)) if estimator else ():
            each._estimator = policy._estimator or UserEstimator.restored(estimator, trusted)  # type: ignore[arg-type]
        return policy

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "combiner" and isinstance(value, Weights):
            value = Buffers.of(value).to(device_of(self))
        # As a submodule, the baseline would be moved and exported with the policy.
        (object if name == "baseline" else nn.Module).__setattr__(self, name, value)

    def __copy__(self) -> Self:
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _modules=dict(self._modules))
        return other

    def _compute(self, function: OnProbabilities, cases: Cases, *aligned: Any) -> list[np.ndarray]:
        def on_chunk(inputs: Tensor, logits: Tensor | None, *more: Any) -> Any:
            inputs = self.completed(inputs) if logits is None else torch.cat([inputs, logits], 1)
            return function(self.scorer(inputs), self.scorer.task.answers_of(inputs), *more)

        return chunk_by_chunk(on_arrays(on_chunk, self), cases.inputs, cases.logits, *aligned)

    def _content(self) -> dict[str, Any]:
        return {
            "scorer": target_of(type(self.scorer)),
            "task": describe(self.scorer.task),
            "front": self.front and self.front.content(),
            "combiner": self.combiner
            and {k: v.cpu() for k, v in self.combiner.state_dict().items()},
            "parts": describe(self.scorer.parts),
            "weights": {name: value.cpu() for name, value in self.scorer.state_dict().items()},
            "rule": describe(self.rule),
            "choices": describe(self.choices),
            "extras": describe(self.extras),
        }

    @classmethod
    def _from_content(cls, content: dict[str, Any], modules: Mapping[str, nn.Module]) -> "Policy":
        kind = locate(content["scorer"], Scorer, may_import=False)
        annotations = typing.get_type_hints(kind.__init__)
        parts = {
            name: convert(value, annotations[name], name, may_import=False)
            for name, value in content["parts"].items()
        }
        parts = {name: _with_module(part, name, modules.get(name)) for name, part in parts.items()}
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
        rule = build(content["rule"], Rule, "rule", may_import=False)
        policy = cls(scorer, rule, content["choices"])
        policy.extras = content["extras"]
        if content.get("front"):
            policy.front = Front(**content["front"])
        if content.get("combiner"):
            policy.combiner = Buffers(**content["combiner"])
        if content.get("baseline"):
            policy.baseline = cls._from_content(content["baseline"], modules)
        return policy.eval()


def _on_cpu(policy: Policy) -> Policy:
    moved = copy.deepcopy(policy).cpu()
    moved.baseline = moved.baseline and Policy.of(moved.baseline).cpu()
    return moved


def _modules_in(scorer: Scorer) -> dict[str, nn.Module]:
    """The user's own instances, which `load` must be given."""
    return {k: vars(v)["module"] for k, v in scorer.parts.items() if isinstance(v, ModuleInstance)}


def _shared_with(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k: first[k] if k in first and first[k].equal(v) else v for k, v in second.items()}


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
