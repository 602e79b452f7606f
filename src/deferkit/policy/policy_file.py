"""A policy's file: a zip archive of settings, arrays and, in torch's own form, any networks."""

import io
import json
import pickle
import zipfile
from collections.abc import Container, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from deferkit.classifiers.compiled import CompiledClassifier
from deferkit.classifiers.estimator_files import EveryType
from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.classifiers.user_estimator import UserEstimator
from deferkit.core import migrations
from deferkit.core.components import build, describe
from deferkit.core.errors import UserError, log, require
from deferkit.core.files import atomic_path
from deferkit.core.migrations import StoredPolicy
from deferkit.core.run_folder import POLICY_FILE, RESULT_FILE, check_format, newest_run, read_record
from deferkit.core.task import Task
from deferkit.deferral.rule import Rule
from deferkit.formulas.arrays import Weights
from deferkit.policy.metadata import Metadata
from deferkit.policy.round_trip import check_of, passes
from deferkit.policy.routers import ROUTERS

if TYPE_CHECKING:
    from deferkit.policy.policy import Policy

POLICY_FORMAT = 4
_DAMAGED = (
    "{} is damaged, cut short or no deferkit policy. Copy it again, or delete it and run the "
    "command that made it."
)
_NOT_SAVED = (
    "This policy was not saved, since it would decide differently once loaded. A part of it holds "
    "state that is not stored, or was changed after it was built. Keep a network's state in "
    "parameters and buffers, and an estimator's in its attributes."
)
_CHANGED = (
    "This policy no longer decides as it did when it was saved. If a network holds a tensor "
    "outside its state_dict, give it the same one again, or use register_buffer and train again. "
    "Otherwise its code or a library has changed: load it with those of that time."
)
_SETTINGS, _ARRAYS = "archive/policy.json", "archive/arrays/"
# With these torch can open a file with no network, so that an earlier deferkit says it is too new.
_HEADER = {"format": POLICY_FORMAT, "scorer": "", "weights": {}}
_FOR_TORCH = {"archive/data.pkl": pickle.dumps(_HEADER, 2), "archive/version": b"3\n"}


def write_policy(policy: "Policy", path: Path) -> None:
    settings = {"format": POLICY_FORMAT, "task": policy.task, **_settings_of(policy)}
    arrays, baseline = _arrays_of(policy), policy.baseline
    if baseline:
        settings["baseline"] = _settings_of(baseline)
        arrays.baseline = _arrays_of(baseline, policy.classifier)
    if policy.estimator:
        settings["estimator"] = policy.estimator.stored()
    scorers = policy.scorer, baseline.scorer if baseline else None
    has_networks = settings["has_networks"] = scorers != (None, None)
    with atomic_path(path) as scratch, ExitStack() as stack:
        modules = {}
        if has_networks:
            import torch

            from deferkit.policy import stored_scorers

            # Building networks draws their first weights, which must not move the caller's stream.
            stack.enter_context(torch.random.fork_rng(devices=[]))
            stored_scorers.save_scorers(scratch, _HEADER, *scorers)
            # It is checked on the CPU, where it is loaded, since a GPU rounds differently.
            policy, modules = stored_scorers.on_cpu(policy), stored_scorers.modules_in(scorers[0])
        check = settings["check"] = check_of(policy)
        _append(scratch, settings, arrays)
        try:
            reloaded = _policy(type(policy), _stored(scratch), EveryType(), modules)
        except Exception as error:
            if not has_networks:
                raise
            # A user's network may still load elsewhere, so the file is written.
            log.warning(f"The saved policy could not be read back here. {error}")
        else:
            require(passes(reloaded, check), _NOT_SAVED)


def read_policy(
    kind: type["Policy"], path: Path, trusted: Container[str], modules: Mapping[str, Any]
) -> "Policy":
    path = _file_at(path)
    try:
        stored = _stored(path)
    except UserError:
        raise
    except (zipfile.BadZipFile, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(_DAMAGED.format(path)) from error
    for name in () if stored.networks.get("scorer") else modules:
        raise UserError(f"This policy has no network. Load it without {name}=.")
    try:
        policy = _policy(kind, stored, trusted, modules)
    except KeyError as error:
        raise UserError(_DAMAGED.format(path)) from error
    # Files of 0.1.0 and 0.2.0 have no check.
    check = stored.settings.get("check")
    require(not check or passes(policy, check), _CHANGED)
    return policy


def _file_at(path: Path) -> Path:
    require(path.exists(), f"There is no {path}. Give the folder of a finished run.")
    path = newest_run(path)
    if (path / RESULT_FILE).is_file():
        status = read_record(path)["status"]
        require(status == "finished", f"The run in {path} is {status}. Run its command again.")
    path = path / POLICY_FILE if path.is_dir() else path
    require(path.is_file(), f"There is no policy at {path}. Give a finished run's folder.")
    return path


def _settings_of(policy: "Policy") -> dict[str, Any]:
    return {
        "router": type(policy.router).__name__ if policy.router else None,
        "rule": policy.rule,
        "choices": policy.choices,
        "metadata": vars(policy.metadata),
    }


def _arrays_of(policy: "Policy", stored_classifier: Any = None) -> Weights:
    arrays = Weights(
        **{n: getattr(policy, n) or Weights() for n in ("router", "blend", "combiner")}
    )
    is_new = policy.classifier is not stored_classifier
    if is_new and isinstance(policy.classifier, CompiledClassifier):
        arrays.classifier = policy.classifier
    return arrays


def _append(path: Path, settings: dict[str, Any], arrays: Weights) -> None:
    entries = {} if settings["has_networks"] else dict(_FOR_TORCH)
    entries[_SETTINGS] = json.dumps(describe(settings)).encode()
    for name, array in arrays.flat().items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        entries[f"{_ARRAYS}{name}.npy"] = buffer.getvalue()
    with zipfile.ZipFile(path, "a") as archive:
        for name, entry in entries.items():
            archive.writestr(zipfile.ZipInfo(name), entry)


def _stored(path: Path) -> StoredPolicy:
    """The file's content, as today's format has it."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if _SETTINGS not in names:
            return migrations.policy(migrations.from_tensor_file(_networks(path)))
        settings = json.loads(archive.read(_SETTINGS))
        check_format(path, settings["format"], POLICY_FORMAT)
        arrays = {
            Path(name).stem: np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in names
            if name.startswith(_ARRAYS)
        }
    networks = _networks(path) if settings.get("has_networks") else {}
    return migrations.policy(StoredPolicy(settings, arrays, networks))


def _networks(path: Path) -> dict[str, Any]:
    from deferkit.policy.tensor_files import load_tensors

    content = load_tensors(path)
    if content is None:
        raise UserError(_DAMAGED.format(path))
    check_format(path, content["format"], POLICY_FORMAT)
    return content


def _policy(
    kind: type["Policy"], stored: StoredPolicy, trusted: Container[str], modules: Mapping[str, Any]
) -> "Policy":
    task = build(stored.settings["task"], Task, "task", may_import=False)

    def restored(
        settings: dict[str, Any], arrays: Weights, networks: dict[str, Any], classifier: Any
    ) -> "Policy":
        scorer = router = None
        if networks.get("scorer"):
            from deferkit.policy.stored_scorers import restored_scorer

            scorer = restored_scorer(networks, modules)
        if settings["router"]:
            router = ROUTERS[settings["router"]](**vars(arrays.router))
        if hasattr(arrays, "classifier"):
            classifier = CompiledClassifier(**vars(arrays.classifier))
        if classifier is None and scorer is None:
            classifier = PrecomputedClassifier(class_count=len(task.classes))
        return kind(
            scorer,
            build(settings["rule"], Rule, "rule", may_import=False),
            settings["choices"],
            task=task,
            classifier=classifier,
            router=router,
            blend=getattr(arrays, "blend", None),
            combiner=getattr(arrays, "combiner", None),
            metadata=Metadata(**settings["metadata"]),
        )

    settings, arrays, networks = stored.settings, Weights.of(stored.arrays), stored.networks
    estimator = settings.get("estimator") and UserEstimator.restored(settings["estimator"], trusted)
    policy = restored(settings, arrays, networks, estimator)
    if settings.get("baseline"):
        own = getattr(arrays, "baseline", Weights()), networks.get("baseline") or {}
        policy.baseline = restored(settings["baseline"], *own, policy.classifier)
    return policy
