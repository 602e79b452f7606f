"""A policy, and the file that stores it."""

import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from deferkit.classifiers.front import Front
from deferkit.core.components import build, convert, describe, locate, target_of
from deferkit.core.errors import UserError, require
from deferkit.core.records import POLICY_FILE, check_format
from deferkit.core.task import Task
from deferkit.deferral.combining import Combiner
from deferkit.deferral.rule import Rule, Verdicts
from deferkit.formulas.combining import decisions_of
from deferkit.networks.base import restoring
from deferkit.networks.given import is_given
from deferkit.networks.inference import in_chunks
from deferkit.networks.module import ModuleInstance
from deferkit.policy.array_policy import ArrayPolicy
from deferkit.policy.router import POLICY_FORMAT, Router
from deferkit.policy.scorers import ConfidenceScorer, LabelAwareScorer, Scorer
from deferkit.policy.tensor_files import load_tensors, save_tensors
from deferkit.preprocessing.restoring import for_storing, from_storage


class Policy(nn.Module, Router):
    """A trained router. `extras` are plain values stored with it.

    `baseline`, if there is one, is an ordinary classifier that defers below a threshold: the
    policy is judged against it, and it is stored in the same file. `front`, if there is one, is a
    cross-fitted classifier, whose log-probabilities the scorer takes as given. With a `combiner`,
    a deferred case is decided from the answer and the classifier together.

    Args:
        scorer: The networks, which give beliefs about each case.
        rule: Turns those into routes.
        choices: What was chosen on validation.

    Example:
        >>> from deferkit.networks import Linear
        >>> from deferkit.policy import ConfidenceScorer
        >>> policy = Policy(ConfidenceScorer(Task((3,), ("no", "yes")), Linear(), (1.0,)), Rule())
        >>> policy.rule.route(policy.verdicts(np.zeros((2, 3), np.float32)).gain).tolist()
        [0, 0]
    """

    baseline: "Policy | None" = None

    def __init__(self, scorer: Scorer, rule: Rule, choices: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.scorer = scorer
        self.rule = rule
        self.choices = choices or {}
        self.extras: dict[str, Any] = {}
        self.front: Front | None = None
        self.combiner: Combiner | None = None

    @property
    def task(self) -> Task:
        if self.front is None:
            return self.scorer.task
        return replace(self.scorer.task, input_shape=self.front.input_shape, given_logits=False)

    def completed(self, inputs: Tensor) -> Tensor:
        """What the scorer takes. Inputs that already end in log-probabilities keep those."""
        if self.front is None or inputs.shape[1:] == self.scorer.task.input_shape:
            return inputs
        return self.front(inputs)

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return in_chunks(lambda x: [self.scorer(self.completed(x)).classes], self, inputs)[0]

    def forward(self, inputs: Tensor) -> Verdicts[Tensor]:
        inputs, task = self.completed(inputs), self.scorer.task
        return self.rule.verdicts(
            self.scorer(inputs), task.stakes_of(inputs), self.combiner, task.answers_of(inputs)
        )

    def verdicts(self, inputs: np.ndarray) -> Verdicts[np.ndarray]:
        arrays = self.as_arrays()
        return arrays.verdicts(inputs) if arrays else Verdicts(*in_chunks(self, self, inputs))

    def decisions(self, inputs: Tensor) -> Tensor:
        """(N, E, K): a combining policy's decision if each expert gave each answer."""
        assert self.combiner is not None
        return decisions_of(self.combiner, self.scorer(self.completed(inputs)), self.rule.costs)

    def as_arrays(self) -> ArrayPolicy | None:
        """The same policy on NumPy, if it has no network. On the CPU, they share their weights."""
        scorer, front = self.scorer, self.front
        is_known = type(scorer) in (LabelAwareScorer, ConfidenceScorer) and type(self.rule) is Rule
        if not (is_known and type(self) is Policy and is_given(scorer.classifier)):
            return None
        weights = {name: tensor.numpy(force=True) for name, tensor in self.named_buffers()}
        if isinstance(scorer, ConfidenceScorer):
            weights["scorer.accuracy"] = np.array(scorer.accuracy, np.float32)
        shape = (
            None if front is None else {"input_shape": front.input_shape, "levels": front.levels}
        )
        return ArrayPolicy(scorer.task, weights, shape, self.rule, self.extras)

    def note_demand(self, gain: np.ndarray) -> None:
        """Remember how many held-out cases were worth deferring, to compare new ones with."""
        self.extras["demand"] = [int((gain.max(axis=1) > 0).sum()), len(gain)]

    def save(self, path: str | PathLike[str]) -> None:
        baseline = self.baseline and self.baseline._content()
        content, arrays = self._content(), self.as_arrays()
        entries = arrays.entries(content["extras"]) if arrays else {}
        save_tensors(
            Path(path), {"format": POLICY_FORMAT, **content, "baseline": baseline}, entries
        )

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
        content = load_tensors(path)
        if content is None or not {"format", "scorer", "weights"} <= content.keys():
            raise UserError(
                f"{path} is damaged, cut short or no deferkit policy. Copy it again, or delete it "
                "and run the command that made it."
            )
        check_format(path, content["format"], POLICY_FORMAT)
        policy = cls._from_content(content, modules)
        policy.extras = policy._with_preprocessing(lambda state: from_storage(state, trusted))
        return policy

    def __setattr__(self, name: str, value: Any) -> None:
        # As a submodule, the baseline would be moved and exported with the policy.
        (object if name == "baseline" else nn.Module).__setattr__(self, name, value)

    def _decision_table(self, inputs: np.ndarray) -> np.ndarray:
        if arrays := self.as_arrays():
            return arrays._decision_table(inputs)
        return in_chunks(lambda x: [self.decisions(x)], self, inputs)[0]

    def _with_preprocessing(self, change: Callable[[Any], Any]) -> dict[str, Any]:
        return {k: change(v) if k == "preprocessing" else v for k, v in self.extras.items()}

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
            "extras": describe(self._with_preprocessing(for_storing)),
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
            policy.combiner = Combiner(**content["combiner"])
        if content.get("baseline"):
            policy.baseline = cls._from_content(content["baseline"], modules)
        return policy.eval()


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
