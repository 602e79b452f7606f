"""Where a run's answers come from. This is for an expert who has them ready."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deferkit.core.answers import Answers
from deferkit.core.cases import Dataset
from deferkit.core.streams import case_uniforms
from deferkit.data.source import DataSource
from deferkit.experts import Expert
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.recipe import Recipe
from deferkit.policy.policy import Policy


@dataclass(eq=False)
class ExpertAnswers:
    """For the run in `folder`. `reviewers` names who gave each answer, if people did."""

    expert: Expert
    source: DataSource
    dataset: Dataset
    recipe: Recipe
    folder: Path
    reviewers: dict[str, str] | None = None

    def __post_init__(self) -> None:
        self._seed = self.recipe.settings.seed
        self._pool = len(self.dataset.train) + len(self.dataset.validation)
        # The answers about test cases that someone was asked for, and not those in the data.
        self.test_round = Answers.of((len(self.dataset.test), 1))

    def for_training(self) -> AnswerSource:
        return AnswerSource.of(self.expert, self.dataset, self.recipe)

    def for_testing(self, policy: Policy) -> np.ndarray:
        return self.expert.answers(self.dataset, "test", self._seed)

    def close(self) -> None:
        """Ends a finished run's asking."""

    def _sample(self, among: np.ndarray, count: int) -> np.ndarray:
        """The first of these test cases by lot, which is the same for every run with this seed."""
        rows = np.flatnonzero(among)
        lots = case_uniforms(self.dataset.test.keys[rows], self._seed, "labelled")
        return rows[np.argsort(lots)][:count]
