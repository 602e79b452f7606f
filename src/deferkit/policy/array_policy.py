"""A policy with no network, as NumPy arrays. It is read from its file and run without torch."""

import io
import json
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from deferkit.core.chunks import chunk_by_chunk
from deferkit.core.components import build, describe
from deferkit.core.task import Task
from deferkit.deferral.rule import Rule, Verdicts
from deferkit.formulas.beliefs import Beliefs
from deferkit.formulas.combining import decisions_of
from deferkit.formulas.expert import constant_beliefs, label_aware_beliefs
from deferkit.formulas.front import with_log_probabilities
from deferkit.formulas.summary import summary_of
from deferkit.policy.router import POLICY_FORMAT, Router
from deferkit.preprocessing.restoring import from_storage

_FOLDER = "archive/arrays/"
_SETTINGS = _FOLDER + "settings.json"
_EXTRAS = ("preprocessing", "abstentions", "demand")


@dataclass
class ArrayPolicy(Router):
    """`weights` are named as a `Policy`'s buffers. `front` holds its `input_shape` and `levels`."""

    scored: Task
    weights: Mapping[str, np.ndarray]
    front: Mapping[str, Any] | None
    rule: Rule
    extras: dict[str, Any]

    def __post_init__(self) -> None:
        parts = _nested(self.weights)
        self._scorer, self.combiner = parts.scorer, getattr(parts, "combiner", None)
        self._front = self.front and SimpleNamespace(**self.front, **vars(parts.front))

    @property
    def task(self) -> Task:
        if self.front is None:
            return self.scored
        return replace(self.scored, input_shape=(*self.front["input_shape"],), given_logits=False)

    def verdicts(self, inputs: np.ndarray) -> Verdicts[np.ndarray]:
        def judge(x: Any) -> Any:
            stakes, given = self.scored.stakes_of(x), self.scored.answers_of(x)
            return self.rule.verdicts(self._beliefs(x), stakes, self.combiner, given)

        return Verdicts(*self._over(judge, inputs))

    def completed(self, inputs: np.ndarray) -> np.ndarray:
        """As a `Policy`'s."""
        inputs = inputs.astype(np.float32, copy=False)
        if not self._front or inputs.shape[1:] == self.scored.input_shape:
            return inputs
        flat = inputs.reshape(len(inputs), len(self._front.weight))
        return with_log_probabilities(self._front, flat)

    def entries(self, stored_extras: Mapping[str, Any]) -> dict[str, bytes]:
        """What `load` needs to find in the policy's archive."""
        settings = {
            "format": POLICY_FORMAT,
            "task": self.scored,
            "front": self.front,
            "rule": self.rule,
            "weights": [*self.weights],
            "extras": {key: stored_extras[key] for key in _EXTRAS if key in stored_extras},
        }
        entries = {_SETTINGS: json.dumps(describe(settings)).encode()}
        for name, array in self.weights.items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            entries[f"{_FOLDER}{name}.npy"] = buffer.getvalue()
        return entries

    @classmethod
    def load(cls, path: Path, trusted: Collection[str] = ()) -> Self | None:
        """None if the file holds no such policy. If it is damaged, `Policy.load` will say so."""
        try:
            with zipfile.ZipFile(path) as archive:
                settings = json.loads(archive.read(_SETTINGS))
                if settings["format"] != POLICY_FORMAT or archive.testzip():
                    return None
                weights = {
                    name: np.load(archive.open(f"{_FOLDER}{name}.npy"), allow_pickle=False)
                    for name in settings["weights"]
                }
        except Exception:
            return None
        task = build(settings["task"], Task, "task", may_import=False)
        rule = build(settings["rule"], Rule, "rule", may_import=False)
        extras = settings["extras"]
        extras["preprocessing"] = from_storage(extras.get("preprocessing"), trusted)
        return cls(task, weights, settings["front"], rule, extras)

    def _decision_table(self, inputs: np.ndarray) -> np.ndarray:
        costs = self.rule.costs
        return self._over(lambda x: [decisions_of(self.combiner, self._beliefs(x), costs)], inputs)[
            0
        ]

    def _beliefs(self, inputs: np.ndarray) -> Beliefs:
        scorer, logits = self._scorer, inputs[:, -len(self.scored.classes) :]
        if hasattr(scorer, "accuracy"):
            return constant_beliefs(scorer.accuracy, logits)
        return label_aware_beliefs(scorer.head, summary_of(scorer.lens, logits, logits, inputs))

    def _over(
        self, function: Callable[[np.ndarray], Sequence[Any]], inputs: np.ndarray
    ) -> list[np.ndarray]:
        # As in torch, an extreme input overflows without a warning.
        with np.errstate(all="ignore"):
            return chunk_by_chunk(lambda x: function(self.completed(x)), inputs)


def _nested(weights: Mapping[str, np.ndarray]) -> SimpleNamespace:
    whole = SimpleNamespace()
    for name, array in weights.items():
        *owners, own = name.split(".")
        place = vars(whole)
        for owner in owners:
            place = vars(place.get(owner) or place.setdefault(owner, SimpleNamespace()))
        place[own] = array
    return whole
