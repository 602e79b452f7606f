"""From a teacher's run folder to a student's."""

import copy
import csv
import dataclasses
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deferkit.core.answers import WRONG, answer_names
from deferkit.core.cases import KEPT, NO_ANSWER, Cases
from deferkit.core.components import chosen, describe
from deferkit.core.errors import require
from deferkit.core.files import atomic_path, write_text
from deferkit.core.records import Record
from deferkit.core.run_folder import (
    ANSWERS_FILE,
    DECISIONS_FILE,
    RESULT_FILE,
    read_record,
    write_record,
)
from deferkit.core.settings import Settings
from deferkit.core.task import Task
from deferkit.distillation.network_student import network_student
from deferkit.distillation.rules import rules_of
from deferkit.distillation.tree_student import tree_student
from deferkit.networks import Architecture
from deferkit.policy.evaluation import MOST_EXPERTS_LISTED, Evaluation
from deferkit.policy.policy import Policy
from deferkit.policy.routing import table_features
from deferkit.policy.tree import TreeScorer
from deferkit.runs.finished import dataset_of
from deferkit.runs.recording import new_record, store_results
from deferkit.sheets.writing import unguard

_RULES_FILE = "rules.txt"


def student_of(depth: int, model: str | None, width: int | None) -> Architecture | int:
    """A network's architecture, or else a tree's depth."""
    require(1 <= depth <= 20, f"--depth must be from 1 to 20, but it is {depth}.")
    student = depth if model is None else chosen("model", model, Architecture)
    if width is None:
        return student
    require(hasattr(student, "width"), "--width goes with --model mlp or resnet9.")
    return dataclasses.replace(student, width=width)  # type: ignore[type-var]


def distil(
    run: Path,
    folder: Path,
    student: Architecture | int,
    data_path: str | None = None,
    trusted: Sequence[str] = (),
) -> Record:
    """`trusted` are the modules whose functions the run's record may name."""
    started = time.monotonic()
    teacher, taught = Policy.load(run), read_record(run)
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    is_student = (folder / RESULT_FILE).is_file() and "distillation" in read_record(folder)
    require(
        (is_free or is_student) and folder.resolve() != run.resolve(),
        f"{folder} is in use. Give the student a new folder.",
    )
    require(
        teacher.combiner is None,
        "A combining run decides from its classifier's probabilities, which a student would not "
        "keep. Distil a run with combine=false.",
    )
    require(
        teacher.rule.least_confidence is None,
        "A student would not keep the bound of max_error. Distil a run without one.",
    )
    config = taught["config"]
    dataset = dataset_of(config, data_path, trusted)
    if isinstance(student, int):
        policy = tree_student(teacher, dataset, student)
        described = {"name": "tree", "depth": student}
    else:
        policy = network_student(teacher, dataset, student, Settings.of(config))
        described = {"name": "network", "architecture": describe(student)}
    policy.baseline, policy.metadata = teacher.baseline, copy.copy(teacher.metadata)
    policy.choices = {k: v for k, v in teacher.choices.items() if k == "best_expert"}

    task = teacher.task
    is_listed = len(task.experts) <= MOST_EXPERTS_LISTED or not dataset.recorded
    answers = _test_answers(run, task, dataset.test) if is_listed else dataset.recorded["test"]
    test, original = (
        Evaluation.of(p, dataset.test, answers, dataset.slices) for p in (policy, teacher)
    )
    unchosen = _random_answers(run, task, dataset.validation)
    metrics = _comparison(test, original)
    if isinstance(policy.scorer, TreeScorer):
        metrics["rules"] = rules_of(policy.scorer, table_features(teacher))
    record = new_record(
        config | {"student": described},
        "finished",
        expert_answers_used=taught["expert_answers_used"],
        timings={"total": time.monotonic() - started},
        distillation=metrics,
        code=taught.get("code"),
        **store_results(folder, Evaluation.of(policy, dataset.validation, unchosen), test),
    )
    with atomic_path(folder / ANSWERS_FILE) as scratch:
        shutil.copyfile(run / ANSWERS_FILE, scratch)
    (folder / _RULES_FILE).unlink(missing_ok=True)
    if "rules" in metrics:
        write_text(folder / _RULES_FILE, metrics["rules"] + "\n")
    write_record(folder, record)
    return record


def _comparison(student: Evaluation, teacher: Evaluation) -> dict[str, Any]:
    mine, theirs = student.decisions, teacher.decisions
    same_prediction = mine.predictions == theirs.predictions
    same_route = mine.assigned == theirs.assigned
    deferred = theirs.assigned != KEPT
    accuracy, best = mine.system_accuracy(), theirs.system_accuracy()
    alone = (teacher.baseline or teacher).scores()["classifier_accuracy"]
    known = accuracy is not None and best is not None and best > alone
    return {
        "agreement": float((same_route & (same_prediction | (mine.assigned != KEPT))).mean()),
        "prediction_agreement": float(same_prediction.mean()),
        "deferral_agreement": float(same_route.mean()),
        "deferrals_reproduced": float(same_route[deferred].mean()) if deferred.any() else None,
        "teacher_system_accuracy": best,
        "student_system_accuracy": accuracy,
        "share_of_gain_kept": (accuracy - alone) / (best - alone) if known else None,  # type: ignore[operator]
    }


def _test_answers(run: Path, task: Task, cases: Cases) -> np.ndarray:
    """The teacher's own files hold every answer that it was scored on."""
    columns = ["expert_answer"] if len(task.experts) == 1 else [f"answer:{e}" for e in task.experts]
    rows = _rows(run / DECISIONS_FILE)
    require(
        [row["id"] for row in rows] == list(cases.ids),
        f"{run / DECISIONS_FILE} no longer lists the run's test cases. Restore it, or train again.",
    )
    places = _places(task)
    return np.array([[places.get(row[column], NO_ANSWER) for column in columns] for row in rows])


def _random_answers(run: Path, task: Task, cases: Cases) -> np.ndarray:
    answers = np.full((len(cases), len(task.experts)), NO_ANSWER)
    places = {case: place for place, case in enumerate(cases.ids)}
    values = _places(task)
    # Backwards, so that a pool's first answer stands.
    for row in reversed(_rows(run / ANSWERS_FILE)):
        if row["round"] == "0" and row["id"] in places:
            expert = task.experts.index(row["expert"])
            answers[places[row["id"]], expert] = values[row["answer"]]
    return answers


def _places(task: Task) -> dict[str, int]:
    names = answer_names(task.classes)
    return {names[value]: value for value in range(WRONG, len(task.classes))}


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return [{key: unguard(cell) for key, cell in row.items()} for row in csv.DictReader(file)]
