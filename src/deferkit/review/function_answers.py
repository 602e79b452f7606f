"""Where a run's answers come from when the expert is a function."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deferkit import parallel
from deferkit.core.answer_store import CALLS_FOLDER
from deferkit.core.answers import Answers
from deferkit.core.cases import KEPT, NO_ANSWER
from deferkit.core.errors import require
from deferkit.data.tables.splits import SPLITS
from deferkit.data.tables.table import Table
from deferkit.deferral.function_oracle import FunctionOracle
from deferkit.experts import FunctionExpert
from deferkit.methods.answer_source import AnswerSource
from deferkit.policy.policy import Policy
from deferkit.review.expert_answers import ExpertAnswers
from deferkit.review.shown_cases import ShownCases
from deferkit.review.table_store import TableStore
from deferkit.sheets.labels import ABSTENTIONS
from deferkit.sheets.sheet import listed


class FunctionAnswers(ExpertAnswers):
    """Its stores are under the output folder, one for each function, apart from any person's."""

    expert: FunctionExpert

    def __post_init__(self) -> None:
        super().__post_init__()
        expert, source, dataset = self.expert, self.source, self.dataset
        require(len(parallel.gather(0)) == 1, "A function is asked by one process. Use one device.")
        self._function = expert.load()
        self._cases = ShownCases(replace(dataset, classes=dataset.classes or ("",)))
        self._frame = source.frame(self._cases.names()) if isinstance(source, Table) else None
        own = self.folder.parent / CALLS_FOLDER / str(expert.function)
        is_fixed = dataset.given_logits or getattr(source, "classes", None)
        self._oracle = FunctionOracle(
            self._function,
            self._call,
            TableStore(source, self._cases, self._seed, own, is_exact=True),
            self._cases.ids,
            dataset.classes,
            keep_answers=expert.keep_answers,
            batch=expert.batch,
            may_grow=self.recipe.settings.agreement is not None and not is_fixed,
            abstentions=getattr(source, "abstentions", ABSTENTIONS),
        )

    def for_training(self) -> AnswerSource:
        recorded = [self.expert.answers(self.dataset, split, self._seed) for split in SPLITS[:2]]
        free = Answers.from_columns(np.concatenate(recorded).T)
        source = AnswerSource(free, self.expert.names(self.dataset))
        return source.asking(self._oracle, self.recipe, self.expert.test_answers)

    def for_testing(self, policy: Policy) -> np.ndarray:
        """The table's own answers, and the function's about a random sample of deferred cases."""
        test, answers = self.dataset.test, super().for_testing(policy).copy()
        is_deferred = policy.rule.route(policy.predict(test).gain) != KEPT
        rows = self._sample(is_deferred & (answers[:, 0] == NO_ANSWER), self.expert.test_answers)
        self._oracle.chooses = False
        answers[rows, 0] = self._oracle.ask(self._pool + rows, 0 * rows)
        self.test_round = Answers.of(answers.shape, rows, 0, answers[rows, 0])
        return answers

    def _call(self, rows: np.ndarray, experts: np.ndarray) -> Any:
        ids = self._cases.ids[rows].tolist()
        if self._frame is None:
            return self._function(pd.DataFrame(self._cases.fields(ids), ids))
        try:
            answers = self._function(self._frame.loc[ids])
        except (KeyError, AttributeError) as error:
            seen = listed([*self._frame])
            raise LookupError(
                f"{error}. It gets the columns {seen}; --show names others"
            ) from error
        is_by_id = isinstance(answers, pd.Series) and sorted(answers.index) == sorted(ids)
        return answers[ids] if is_by_id else answers
