"""The answers that `Deferrer.fit` buys from a function."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from deferkit.core.errors import require
from deferkit.deferral.answers_file import AnswersFile
from deferkit.deferral.function_oracle import FunctionOracle
from deferkit.estimator.frames import Problem
from deferkit.estimator.inputs import typed
from deferkit.methods.answer_source import AnswerSource
from deferkit.policy.policy import Policy


class PaidAnswers:
    """Of a function from positions in X. `given` are the parameters of the `Deferrer`."""

    def __init__(
        self, function: Callable[[np.ndarray], Any], X: Any, given: dict[str, Any]
    ) -> None:
        self._function, self._X, self._given = function, X, given
        self._file: AnswersFile | None = None
        self._oracle: FunctionOracle | None = None

    def source(self, problem: Problem) -> AnswerSource:
        function, given, positions = self._function, self._given, problem.positions
        require(
            given["label_budget"],
            "A function as the expert needs label_budget: the most cases to ask about.",
        )
        paths = {given["answers_file"], given["answer_file"]} - {None}
        require(
            len(paths) <= 1, "answers_file and answer_file are one setting. Give only the first."
        )
        self._file = AnswersFile(next(iter(paths), None), function, _fingerprint(self._X))
        self._oracle = FunctionOracle(
            function,
            lambda rows, _: function(positions[rows]),
            self._file,
            positions,
            problem.dataset.classes,
            keep_answers=given["keep_answers"],
            may_grow=not (len(problem.classes) or problem.dataset.given_logits),
        )
        return problem.answers.asking(self._oracle, problem.recipe)

    @property
    def are_text(self) -> bool:
        return self._oracle is not None and self._oracle.store.gives_text

    def close(self, policy: Policy | None) -> tuple[pd.Series, Path | None]:
        """The answers by position, as the function gave them, and their file."""
        if self._file:
            self._file.close(is_finished=policy is not None)
        texts = self._oracle.texts() if self._oracle else {}
        answers = typed(tuple(texts.values()), self.are_text).tolist()
        path = self._file.path if self._file else None
        return pd.Series(answers, [*map(int, texts)], name="answer"), path


def _fingerprint(X: Any) -> str:
    if isinstance(X, pd.DataFrame | list | tuple) or getattr(X, "dtype", 0) == "O":
        X = pd.util.hash_pandas_object(pd.DataFrame(X).astype(str), index=False).to_numpy()
    return str(joblib.hash(X))
