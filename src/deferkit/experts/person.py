"""A real person, asked on a page or through files."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from deferkit.core.cases import NO_ANSWER, Dataset
from deferkit.core.errors import require
from deferkit.experts.base import Expert


@dataclass(frozen=True, kw_only=True)
class Person(Expert):
    """A real person, for whose answers the run asks and waits.

    `answers` gives only what the table already holds.

    Args:
        test_answers: How many random test cases to ask about, beyond the budget, to score the team.
        test_on: Whether those are drawn from the `deferred` cases, which is all that the team's
            result needs, or from `all`, which also scores the threshold and the expert alone.
        question: What the person is asked about each case.
        guidance: The team's own rules for answering, shown with it.
    """

    test_answers: int = 0
    test_on: Literal["deferred", "all"] = "deferred"
    question: str | None = None
    guidance: str | None = None

    def __post_init__(self) -> None:
        require(self.test_answers >= 0, "expert.test_answers must be 0 or more.")

    def names(self, dataset: Dataset) -> tuple[str, ...]:
        require(
            len(dataset.recorded_experts) <= 1,
            "expert=person asks one person. Name at most one column in data.expert.",
        )
        return dataset.recorded_experts or ("person",)

    def answers(self, dataset: Dataset, split: str, seed: int) -> np.ndarray:
        if dataset.recorded_experts:
            return dataset.recorded[split]
        return np.full((len(dataset.split(split)), 1), NO_ANSWER)
