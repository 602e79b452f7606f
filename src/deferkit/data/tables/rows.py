"""A labelled table on its way to a data set: its cases, their splits and their inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deferkit.preprocessing.base import Preprocessor
from deferkit.sheets.reading import Sheet


@dataclass(frozen=True, eq=False)
class Rows:
    """A table whose labels are read and whose splits are drawn. It has one row for each case.

    `of_answers` are the columns of a log that describe an answer, and so are no input.
    """

    sheet: Sheet
    id_column: str | None
    classes: tuple[str, ...]
    labels: np.ndarray
    splits: list[np.ndarray]
    of_answers: tuple[str, ...] = ()

    @property
    def train(self) -> np.ndarray:
        return self.splits[0]

    @cached_property
    def order(self) -> np.ndarray:
        return np.concatenate(self.splits)


class CaseRows(NamedTuple):
    sheet: Sheet
    groups: np.ndarray | None  # of cases that share a split
    names: np.ndarray | None  # what a stable split goes by
    of_answers: tuple[str, ...]
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class Inputs:
    """`values` are in `Rows.order`. `show` takes positions in the sheet."""

    values: np.ndarray
    preprocessor: Preprocessor
    show: Callable[[np.ndarray], list[dict[str, Any]]]
    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    given_logits: bool = False
    stakes: tuple[int, float, float] | None = None
    answer_only: bool = False
