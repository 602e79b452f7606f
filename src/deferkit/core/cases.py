"""Cases, and a data set already divided into its three splits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from deferkit.core.answers import NO_ANSWER as NO_ANSWER
from deferkit.core.errors import require
from deferkit.core.hashing import array_digest
from deferkit.core.streams import case_keys

# In an array that gives the expert to whom each case goes: the model keeps this case.
KEPT = -1


@dataclass(frozen=True, eq=False)
class Cases:
    """Inputs with their ids and true labels.

    `ids` are strings. `inputs` are float features (N, D) or images (N, C, H, W), and may be a
    memory map. `labels` are int64 positions in the data set's classes.
    """

    ids: np.ndarray
    inputs: np.ndarray
    labels: np.ndarray

    def __post_init__(self) -> None:
        require(
            len(self.ids) == len(self.inputs) == len(self.labels),
            f"There are {len(self.ids)} ids, {len(self.inputs)} inputs and {len(self.labels)} "
            "labels. Give one of each for every case.",
        )

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> "Cases":
        return Cases(self.ids[rows], self.inputs[rows], self.labels[rows])

    @cached_property
    def keys(self) -> np.ndarray:
        """The 64-bit keys from which each case's random draws are made."""
        return case_keys(self.ids)

    @cached_property
    def fingerprint(self) -> str:
        if not hasattr(self.inputs, "digest"):
            return array_digest(self.inputs, self.labels)
        return self.inputs.digest() + array_digest(self.labels)


@dataclass(frozen=True, eq=False)
class Dataset:
    """What a data source gives a run.

    `recorded` maps a split's name to the answers that came with the data: an (N, E) array of class
    positions, one column for each of `recorded_experts`, with `NO_ANSWER` where nobody was asked.
    `preprocessing` is the stored form of whatever turns a user's rows into inputs.
    `given_logits` says that the last K features are an existing classifier's log-probabilities.
    `show` gives, for each id, the fields that a person needs to judge the case (text, or a PIL
    image), never its label. `notes` and `warnings` are told to the user before training.
    """

    train: Cases
    validation: Cases
    test: Cases
    classes: tuple[str, ...]
    recorded: Mapping[str, np.ndarray] = field(default_factory=dict)
    recorded_experts: tuple[str, ...] = ()
    preprocessing: dict[str, Any] | None = None
    given_logits: bool = False
    show: Callable[[Sequence[str]], list[dict[str, Any]]] | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def split(self, name: str) -> Cases:
        return {"train": self.train, "validation": self.validation, "test": self.test}[name]
