"""What routing needs of a policy, whether its weights are tensors or arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from deferkit.core.cases import KEPT, NO_ANSWER
from deferkit.core.task import Task
from deferkit.deferral.rule import Rule, Verdicts

POLICY_FORMAT = 2
_CASES_DECIDED = 2048


class Router(ABC):
    rule: Rule
    extras: dict[str, Any]
    combiner: Any

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @abstractmethod
    def verdicts(self, inputs: np.ndarray) -> Verdicts[np.ndarray]: ...

    @abstractmethod
    def _decision_table(self, inputs: np.ndarray) -> np.ndarray:
        """(N, E, K): a combining policy's decision if each expert gave each answer."""

    def decided(self, inputs: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """(N, E) answers, each replaced by the decision that it leads to if it is a class."""
        if self.combiner is None:
            return answers
        decided, rows = answers.copy(), np.flatnonzero((answers >= 0).any(axis=1))
        for part in (
            rows[start : start + _CASES_DECIDED] for start in range(0, len(rows), _CASES_DECIDED)
        ):
            table, given = self._decision_table(inputs[part]), answers[part]
            found = np.take_along_axis(table, given.clip(min=0)[..., None], axis=2)[..., 0]
            decided[part] = np.where(given >= 0, found, given)
        return decided


def named(names: Sequence[str], positions: np.ndarray) -> np.ndarray:
    """The name at each position, and an empty text for `NO_ANSWER` or `KEPT`."""
    assert NO_ANSWER == KEPT == -1
    return np.array([*names, ""], dtype=object)[positions]


def rounded(confidences: np.ndarray) -> np.ndarray:
    return confidences.astype(float).round(6)
