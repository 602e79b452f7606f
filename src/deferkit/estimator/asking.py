"""`Deferrer` with an expert who is asked during `fit`: a function, or an array under a budget."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from deferkit.core.answers import NO_ANSWER, Answers
from deferkit.core.errors import require
from deferkit.deferral.ledger import Oracle, answer_count
from deferkit.estimator.frames import Problem
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.recipe import Recipe
from deferkit.review.answer_store import AnswerStore, Question
from deferkit.review.function_oracle import FunctionOracle, Stored


class PaidAnswers:
    """A function's answers about one X, by position. They are also kept in any `file`."""

    def __init__(self, X: Any, file: Any, earlier: "PaidAnswers | None" = None) -> None:
        is_table = isinstance(X, pd.DataFrame | list | tuple) or getattr(X, "dtype", 0) == "O"
        rows = (
            pd.util.hash_pandas_object(pd.DataFrame(X).astype(str), index=False) if is_table else X
        )
        self._fingerprint = str(joblib.hash(rows.to_numpy() if is_table else rows))
        self._file, self.stored = file and Path(file), Stored()
        self.gave_text = False
        if earlier and earlier._fingerprint == self._fingerprint:
            self.stored, self.gave_text = earlier.stored, earlier.gave_text
        if self._file and self._file.exists():
            store = AnswerStore.read(self._file)
            require(
                store.fingerprint == self._fingerprint,
                f"{file} holds answers about another X. Give answer_file a new name.",
            )
            self.stored |= {case: (e.answer, e.round) for case, e in store.entries.items()}
            self.gave_text = store.label == "text"
        # A file that cannot be written must fail before the first call.
        self.save({})

    def save(self, answers: Stored) -> None:
        self.stored |= answers
        if self._file:
            with AnswerStore.opened(self._file) as store:
                store.fingerprint, store.label = (
                    self._fingerprint,
                    "text" if self.gave_text else None,
                )
                for case in answers.keys() | self.stored.keys() - store.entries.keys():
                    text, number = self.stored[case]
                    store.put(Question(case, {}, number), text)

    def source(
        self,
        function: Callable[[np.ndarray], Any],
        problem: Problem,
        recipe: Recipe,
        may_grow: bool,
    ) -> AnswerSource:
        budget, count = recipe.settings.label_budget, len(problem.positions)
        require(budget, "A function as the expert needs label_budget: the most cases to ask about.")

        def call(ids: list[str]) -> Any:
            answers = function(np.array(ids, dtype=int))
            with suppress(TypeError):
                answers = list(answers) if iter(answers) is answers else answers
                self.gave_text |= any(isinstance(answer, str) for answer in answers)
            return answers

        oracle = FunctionOracle(
            call,
            self.save,
            self.stored,
            problem.positions.astype(str),
            np.full(count, NO_ANSWER),
            problem.dataset.classes,
            may_grow=may_grow,
            chooses=recipe.strategy is not None,
        )
        # Answers about cases that this fit sets aside were paid for too.
        source = oracle.source(count, problem.answers.experts, None, budget)
        others = len(self.stored.keys() - {*problem.positions.astype(str)})
        return replace(source, to_buy=max(0, source.to_buy - others))


def within_budget(source: AnswerSource, budget: int | None) -> AnswerSource:
    """Of an array of answers, only a random `budget` are looked at."""
    if budget is None:
        return source
    count = answer_count(len(source.held), None, budget)
    return AnswerSource(Answers.of(source.held.shape), source.experts, Oracle(source.held), count)


def typed(classes: tuple[str, ...], are_text: bool) -> np.ndarray:
    """Classes that were found as text, as the whole numbers or booleans that they stand for."""
    with suppress(ValueError):
        values = [json.loads(name.lower()) for name in classes]
        if not are_text and {*map(type, values)} in ({int}, {bool}):
            return np.array(values)
    return np.array(classes)
