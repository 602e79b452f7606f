"""An oracle made of a user's function, and the file that keeps its answers through a crash."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from deferkit.core.errors import UserError, require
from deferkit.core.files import write_json
from deferkit.core.hashing import array_digest, digest
from deferkit.core.records import check_format
from deferkit.data.datamodule import DeferralDataModule
from deferkit.deferral.ledger import Oracle

_FORMAT = 1


class FunctionOracle(Oracle):
    """Calls `ask(positions)`, or `ask(positions, experts)` for a team, about training cases."""

    def __init__(self, ask: Callable[..., Any], data: DeferralDataModule) -> None:
        self._ask, self._data = ask, data
        self.available = np.zeros(data.ledger.bought.shape, dtype=bool)
        self.available[: len(data.train)] = True

    def ask(self, rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
        task, positions = self._data.task, self._data.train_positions[rows]
        given = self._ask(positions) if len(task.experts) == 1 else self._ask(positions, experts)
        answers = np.ravel(given.tolist() if hasattr(given, "tolist") else [*map(_plain, given)])
        if answers.dtype.kind == "U" and np.isin(answers, task.classes).all():
            answers = np.array([task.classes.index(name) for name in answers])
        require(
            # True and False would more likely mean right and wrong than two classes.
            answers.dtype != bool
            and len(answers) == len(rows)
            and np.isin(answers, range(len(task.classes))).all(),
            f"Asked about {positions.tolist()}, the function gave {answers.tolist()}. Give one "
            f"class for each case: its name, or its position from 0 to {len(task.classes) - 1}.",
        )
        return answers.astype(np.int64)


class RememberingOracle(Oracle):
    """Writes each answer to a file at once, and never asks for one that the file holds."""

    def __init__(self, oracle: Oracle, path: Path, data: DeferralDataModule) -> None:
        self._oracle, self._path, self.available = oracle, path, oracle.available
        cases = digest([array_digest(data.train_positions, data.train.labels), data.task.experts])
        self._about = {"cases": cases[:16], "inputs": digest(data.train.fingerprint)[:16]}
        self._read()

    def ask(self, rows: np.ndarray, experts: np.ndarray) -> np.ndarray:
        questions = list(zip(rows.tolist(), experts.tolist(), strict=True))
        # Jobs that share the file take turns, so that none overwrites another's answers.
        with FileLock(self._path.with_name(f".{self._path.name}.lock")):
            known = self._read()
            if new := [question for question in questions if question not in known]:
                known |= zip(new, self._oracle.ask(*np.array(new).T).tolist(), strict=True)
                answers = [[*question, answer] for question, answer in known.items()]
                write_json(self._path, {"format": _FORMAT, **self._about, "answers": answers})
        return np.array([known[question] for question in questions], dtype=np.int64)

    def _read(self) -> dict[tuple[int, int], int]:
        if not (path := self._path).exists():
            return {}
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            check_format(path, stored["format"], _FORMAT)
            known = {(row, expert): answer for row, expert, answer in stored["answers"]}
            cases = stored["cases"]
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise UserError(f"{path} is no file of answers, or is damaged ({error}).") from error
        require(
            cases == self._about["cases"],
            f"{path} is about other cases or experts. Choose another answers_file.",
        )
        # Files of deferkit 0.2.0 have no digest of the inputs.
        require(
            stored.get("inputs") in (None, self._about["inputs"]),
            f"{path} is about other cases: the labels match, but the inputs do not. Choose another "
            'answers_file. If only the preprocessing changed, delete its "inputs" line.',
        )
        return known


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value
