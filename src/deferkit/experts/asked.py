"""Experts whose answers are not at hand: a person, or a function such as one that calls a model."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from deferkit.core.cases import NO_ANSWER, Dataset
from deferkit.core.code_digests import users_digest
from deferkit.core.errors import UserError, reason_of, require
from deferkit.experts.base import Expert


@dataclass(frozen=True, kw_only=True)
class _Asked(Expert):
    """One expert, whom the run asks. `answers` gives only what the table already holds."""

    test_answers: int = 0

    usual_name: ClassVar[str]

    def __post_init__(self) -> None:
        require(self.test_answers >= 0, "expert.test_answers must be 0 or more.")

    def names(self, dataset: Dataset) -> tuple[str, ...]:
        require(
            len(dataset.recorded_experts) <= 1,
            "A person or a function is one expert. Name at most one column in data.expert.",
        )
        return dataset.recorded_experts or (self.usual_name,)

    def answers(self, dataset: Dataset, split: str, seed: int) -> np.ndarray:
        if dataset.recorded_experts:
            return dataset.recorded[split]
        return np.full((len(dataset.split(split)), 1), NO_ANSWER)


@dataclass(frozen=True, kw_only=True)
class Person(_Asked):
    """A real person, for whose answers the run asks and waits.

    Args:
        test_answers: How many random test cases to ask about, beyond the budget, to score the team.
        test_on: Whether those are drawn from the `deferred` cases, which is all that the team's
            result needs, or from `all`, which also scores the threshold and the expert alone.
        question: What the person is asked about each case.
        guidance: The team's own rules for answering, shown with it.
    """

    test_on: Literal["deferred", "all"] = "deferred"
    question: str | None = None
    guidance: str | None = None

    usual_name = "person"


@dataclass(frozen=True, kw_only=True)
class FunctionExpert(_Asked):
    """A function from a data frame of cases to an answer for each. Every answer is stored.

    Args:
        function: Its dotted name. The module is in the current folder, or on `PYTHONPATH`.
        batch: The most cases in one call. Answers are stored after each call, and a
            generator's one by one.
        test_answers: How many deferred test cases to ask about, beyond the budget.
        keep_answers: Whether the stored answers still stand, although the function was edited.
    """

    function: str | None = None
    batch: int = 10
    keep_answers: bool = False

    usual_name = "expert"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.batch >= 1, "expert.batch must be 1 or more.")

    def load(self) -> Callable[[Any], Any]:
        """Import the function."""
        require(
            "." in (self.function or "").strip("."),
            "Name the function and its module, as in expert.function=my_module.answer.",
        )
        module, _, name = str(self.function).rpartition(".")
        _import_from_here()
        try:
            found = getattr(importlib.import_module(module), name)
        except Exception as error:
            raise UserError(
                f"Cannot import {self.function}: {reason_of(error)}. Its module must be in the "
                "current folder or on PYTHONPATH."
            ) from error
        require(callable(found), f"{self.function} is not a function. Name one.")
        return found

    def fingerprint(self) -> str:
        """Of the function's modules, so that a finished run does not outlive an edit."""
        _import_from_here()
        return users_digest([self.function or ""]) or ""


def _import_from_here() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
