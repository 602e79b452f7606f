"""Where a run's answers come from when the expert is a function."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deferkit import parallel
from deferkit.core.cases import KEPT, NO_ANSWER, Dataset
from deferkit.core.errors import require
from deferkit.core.streams import case_uniforms
from deferkit.data.source import DataSource
from deferkit.data.tables.splits import SPLITS
from deferkit.data.tables.table import Table
from deferkit.experts import FunctionExpert
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.recipe import Recipe
from deferkit.policy.base import BasePolicy
from deferkit.review.answer_store import Question
from deferkit.review.function_oracle import FunctionOracle, Stored
from deferkit.review.inbox import Inbox
from deferkit.review.shown_cases import ShownCases
from deferkit.sheets.labels import ABSTENTIONS

# Under the output folder, with a store for each function, apart from any person's.
CALLS_FOLDER = ".calls"


class FunctionAnswers:
    """The counterpart of `PersonAnswers`. It never waits."""

    def __init__(
        self,
        expert: FunctionExpert,
        source: DataSource,
        dataset: Dataset,
        recipe: Recipe,
        folder: Path,
    ) -> None:
        require(len(parallel.gather(0)) == 1, "A function is asked by one process. Use one device.")
        settings, self._function = recipe.settings, expert.load()
        self._expert, self._dataset, self._recipe = expert, dataset, recipe
        self._frame = source.frame() if isinstance(source, Table) else None
        self._cases = ShownCases(replace(dataset, classes=dataset.classes or ("",)))
        own = folder.parent / CALLS_FOLDER / str(expert.function) / folder.name
        self._inbox = Inbox(source, self._cases, settings.seed, own)
        stored: Stored = {}
        if self._inbox.path.exists():
            with self._inbox.opened() as store:
                stored = {case: (e.answer, e.round) for case, e in store.entries.items()}
        is_fixed = dataset.given_logits or getattr(source, "classes", None)
        self._oracle = FunctionOracle(
            self._call,
            self._save,
            stored,
            self._cases.ids,
            np.concatenate([expert.answers(dataset, s, settings.seed)[:, 0] for s in SPLITS]),
            dataset.classes,
            may_grow=settings.agreement is not None and not is_fixed,
            chooses=recipe.strategy is not None,
            batch=expert.batch,
            abstentions=getattr(source, "abstentions", ABSTENTIONS),
        )
        self._pool = len(dataset.train) + len(dataset.validation)

    def for_training(self) -> AnswerSource:
        settings, expert = self._recipe.settings, self._expert
        budget = settings.label_fraction, settings.label_budget, expert.test_answers
        return self._oracle.source(self._pool, expert.names(self._dataset), *budget)

    def for_testing(self, policy: BasePolicy) -> np.ndarray:
        """The table's own answers, and the function's about a random sample of deferred cases."""
        test, seed = self._dataset.test, self._recipe.settings.seed
        answers = self._expert.answers(self._dataset, "test", seed).copy()
        is_deferred = policy.rule.route(policy.predict(test).gain) != KEPT
        rows = np.flatnonzero(is_deferred & (answers[:, 0] == NO_ANSWER))
        rows = rows[np.argsort(case_uniforms(test.keys[rows], seed, "labelled"))]
        rows, self._oracle.chooses = rows[: self._expert.test_answers], False
        answers[rows, 0] = self._oracle.ask(self._pool + rows, 0 * rows)
        return answers

    def _call(self, ids: list[str]) -> Any:
        if self._frame is None:
            return self._function(pd.DataFrame(self._cases.fields(ids), ids))
        answers = self._function(self._frame.loc[ids])
        is_by_id = isinstance(answers, pd.Series) and sorted(answers.index) == sorted(ids)
        return answers[ids] if is_by_id else answers

    def _save(self, answers: Stored) -> None:
        marks = self._cases.marks(list(answers))
        with self._inbox.opened() as store:
            for case, (text, number) in answers.items():
                store.put(Question(case, marks[case], number), text)
