"""A policy with no network, as NumPy arrays. It is fitted, stored and run without torch."""

import io
import json
import pickle
import zipfile
from collections.abc import Container
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from deferkit.classifiers.base import Outputs, outputs_of
from deferkit.classifiers.compiled import CompiledClassifier
from deferkit.classifiers.estimator_files import EveryType
from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.classifiers.user_estimator import UserEstimator
from deferkit.core.cases import Cases
from deferkit.core.components import build, describe
from deferkit.core.errors import UserError
from deferkit.core.files import atomic_path
from deferkit.core.large_arrays import chunk_by_chunk
from deferkit.core.records import check_format
from deferkit.core.task import Task
from deferkit.deferral.rule import Rule
from deferkit.formulas.arrays import Probabilities, Weights
from deferkit.formulas.expert import constant_probabilities, label_aware_probabilities, summary_of
from deferkit.formulas.label_free import margin_probabilities, outcome_probabilities
from deferkit.policy.base import POLICY_FORMAT, BasePolicy, Metadata, OnProbabilities
from deferkit.policy.round_trip import check_of, verify_loaded, verify_saved

DAMAGED = (
    "{} is damaged, cut short or no deferkit policy. Copy it again, or delete it and run the "
    "command that made it."
)
_SETTINGS, _ARRAYS = "archive/policy.json", "archive/arrays/"
# With these torch can open the file, so that an earlier deferkit says that it is too new.
_FOR_TORCH = {
    "archive/data.pkl": pickle.dumps({"format": POLICY_FORMAT, "scorer": "", "weights": {}}, 2),
    "archive/version": b"3\n",
}


class LabelAwareRouter(Weights):
    """`lens` calibrates and summarises a case, and `head` is the expert model."""

    def __call__(self, outputs: Outputs) -> Probabilities:
        return label_aware_probabilities(self.head, summary_of(self.lens, *outputs))


class ThresholdRouter(Weights):
    """Each expert is credited with the same `accuracy` on every case."""

    def __call__(self, outputs: Outputs) -> Probabilities:
        return constant_probabilities(self.accuracy, outputs.logits)


class MarginRouter(Weights):
    """As a `ThresholdRouter`, on the lead of the likeliest class over the next."""

    def __call__(self, outputs: Outputs) -> Probabilities:
        return margin_probabilities(self.accuracy, outputs.logits)


class OutcomeRouter(Weights):
    """Where there are no classes: whether the model and the expert will be right."""

    def __call__(self, outputs: Outputs) -> Probabilities:
        return outcome_probabilities(self, outputs.inputs)


_ROUTERS = {
    kind.__name__: kind for kind in (LabelAwareRouter, ThresholdRouter, MarginRouter, OutcomeRouter)
}


@dataclass(eq=False)
class ArrayPolicy(BasePolicy):
    """`router` takes the classifier's outputs to probabilities, and `rule` those to routes."""

    task: Task
    classifier: CompiledClassifier | PrecomputedClassifier | UserEstimator
    router: Any
    rule: Rule
    choices: dict[str, Any] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=Metadata)
    combiner: Weights | None = None

    def parameter_counts(self) -> dict[str, int]:
        return {"classifier": 0, "rejector": 0}

    def completed(self, inputs: np.ndarray) -> np.ndarray:
        """The features, followed by the classifier's log-probabilities."""
        logits, _, features = self.classifier.outputs(inputs)
        return np.column_stack([features, logits])

    def save(self, path: str | PathLike[str]) -> None:
        settings = {"format": POLICY_FORMAT, "task": self.task, **self._settings()}
        arrays = Weights(**self._arrays())
        if isinstance(self.classifier, CompiledClassifier):
            arrays.classifier = self.classifier
        if self.estimator:
            settings["estimator"] = self.estimator.stored()
        if self.baseline:
            settings["baseline"] = self.baseline._settings()
            arrays.baseline = Weights(**self.baseline._arrays())
        settings["check"] = check = check_of(self)
        entries = _FOR_TORCH | {_SETTINGS: json.dumps(describe(settings)).encode()}
        for name, array in arrays.flat().items():
            np.save(buffer := io.BytesIO(), array, allow_pickle=False)
            entries[f"{_ARRAYS}{name}.npy"] = buffer.getvalue()
        with atomic_path(Path(path)) as scratch:
            with zipfile.ZipFile(scratch, "w") as archive:
                for name, entry in entries.items():
                    archive.writestr(zipfile.ZipInfo(name), entry)
            verify_saved(self.load(scratch, EveryType(), verify=False), check)

    @classmethod
    def load(cls, path: Path, trusted: Container[str] = (), verify: bool = True) -> Self | None:
        """None if the file is of another kind."""
        if not zipfile.is_zipfile(path):
            return None
        try:
            with zipfile.ZipFile(path) as archive:
                if _SETTINGS not in archive.namelist():
                    return None
                settings = json.loads(archive.read(_SETTINGS))
                check_format(path, settings["format"], POLICY_FORMAT)
                stored = (name for name in archive.namelist() if name.startswith(_ARRAYS))
                arrays = Weights.of(
                    {Path(n).stem: np.load(io.BytesIO(archive.read(n))) for n in stored}
                )
            task = build(settings["task"], Task, "task", may_import=False)
            classifier: Any = PrecomputedClassifier(class_count=len(task.classes))
            if hasattr(arrays, "classifier"):
                classifier = CompiledClassifier(**vars(arrays.classifier))
            if "estimator" in settings:
                classifier = UserEstimator.restored(settings["estimator"], trusted)
            policy = cls._of(task, classifier, settings, arrays)
            if "baseline" in settings:
                policy.baseline = cls._of(task, classifier, settings["baseline"], arrays.baseline)
        except UserError:
            raise
        except (zipfile.BadZipFile, AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(DAMAGED.format(path)) from error
        verify_loaded(policy, settings.get("check") if verify else None)
        return policy

    def _compute(self, function: OnProbabilities, cases: Cases, *aligned: Any) -> list[np.ndarray]:
        def on_chunk(inputs: np.ndarray, logits: np.ndarray | None, *more: Any) -> Any:
            outputs = outputs_of(self.classifier, inputs, logits)
            given = outputs.logits.argmax(axis=1) if self.task.answer_only else None
            return function(self.router(outputs), given, *more)

        # As in torch, an extreme input overflows without a warning.
        with np.errstate(all="ignore"):
            return chunk_by_chunk(on_chunk, cases.inputs, cases.logits, *aligned)

    def _settings(self) -> dict[str, Any]:
        kind = type(self.router).__name__
        return {"router": kind, "rule": self.rule, "choices": self.choices, "metadata": self.extras}

    def _arrays(self) -> dict[str, Weights]:
        return {"router": self.router, "combiner": self.combiner or Weights()}

    @classmethod
    def _of(cls, task: Task, classifier: Any, settings: dict[str, Any], arrays: Weights) -> Self:
        router = _ROUTERS[settings["router"]](**vars(arrays.router))
        rule = build(settings["rule"], Rule, "rule", may_import=False)
        stored = settings["choices"], Metadata(**settings["metadata"])
        return cls(task, classifier, router, rule, *stored, getattr(arrays, "combiner", None))
