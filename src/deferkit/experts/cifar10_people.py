"""People's real answers to CIFAR-10's images.

CIFAR-10H is by Peterson et al. (2019; CC BY-NC-SA 4.0), and CIFAR-10N by Wei et al. (2022;
CC BY-NC 4.0).
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import UserError, require
from deferkit.core.files import PublishedFile
from deferkit.core.hashing import file_digest
from deferkit.experts.base import Expert, draw_from


@dataclass(frozen=True, kw_only=True)
class Cifar10People(Expert):
    """People's recorded answers to one of CIFAR-10's official splits.

    Args:
        root: The file is looked for here, then in a folder named for the set in or beside it.
    """

    root: str = "data"

    published: ClassVar[PublishedFile]
    official_split: ClassVar[str]

    def names(self, dataset: object) -> tuple[str, ...]:
        return (self.published.set_name,)

    def fingerprint(self) -> str:
        return file_digest(self.file())

    def covers(self, cases: Cases) -> np.ndarray:
        require(
            all(name.startswith(("train-", "test-")) for name in cases.ids),
            f"expert={self.published.set_name} holds answers to CIFAR-10 images. Use data=cifar10.",
        )
        return np.array([name.startswith(self.official_split) for name in cases.ids])

    def file(self) -> Path:
        """The file of answers. Raises, saying where to get it, if it is not there."""
        return self.published.find(self.root, "expert.root")

    def damaged(self, reason: object) -> UserError:
        """The error for a file that cannot be used."""
        return self.published.damaged(self.file(), reason)

    def image_numbers(self, cases: Cases, known: int) -> np.ndarray:
        """Each case's place in the official split, of which the file covers `known`."""
        numbers = np.array([int(name.rpartition("-")[2]) for name in cases.ids])
        if numbers.max() >= known:
            raise self.damaged(f"it covers only {known} images")
        return numbers


@dataclass(frozen=True, kw_only=True)
class Cifar10H(Cifar10People):
    """People's votes on CIFAR-10's test images. The answer is one of them, drawn by the seed."""

    published = PublishedFile("cifar10h", "cifar10h-counts.npy", "jcpeterson/cifar-10h")
    official_split = "test"

    def answers(self, dataset: Dataset, split: str, seed: int) -> np.ndarray:
        cases = dataset.split(split)
        path = self.file()
        try:
            counts = np.load(path, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise self.damaged("it is cut short, or is no NumPy array") from error
        if counts.shape[1:] != (len(dataset.classes),) or (counts.sum(axis=1) <= 0).any():
            raise self.damaged("it must hold ten vote counts for each image")
        return draw_from(counts[self.image_numbers(cases, len(counts))], cases, seed)[:, None]


@dataclass(frozen=True, kw_only=True)
class Cifar10N(Cifar10People):
    """Crowd workers' answers to CIFAR-10's training images.

    Args:
        labels: Whose answers: one of each image's three workers, their majority, or the worst.
    """

    labels: Literal[
        "random_label1", "random_label2", "random_label3", "aggre_label", "worse_label"
    ] = "random_label1"

    published = PublishedFile("cifar10n", "CIFAR-10_human.pt", "UCSC-REAL/cifar-10-100n")
    official_split = "train"

    def answers(self, dataset: Dataset, split: str, seed: int) -> np.ndarray:
        cases = dataset.split(split)
        clean, given = self._read()
        numbers = self.image_numbers(cases, len(clean))
        if split == "train" and not np.array_equal(clean[numbers], cases.labels):
            raise self.damaged("its true labels differ from the images', which must be in order")
        return given[numbers, None]

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        import torch

        # The file is a pickle of integer arrays, written by NumPy 1. Nothing else is let through.
        rebuild_array: Any = np.empty(0).__reduce__()[0]
        allowed: list[Any] = [np.ndarray, np.dtype, np.dtypes.Int64DType]
        allowed += [rebuild_array, (rebuild_array, "numpy.core.multiarray._reconstruct")]
        path = self.file()
        try:
            with torch.serialization.safe_globals(allowed):
                content = torch.load(path, weights_only=True)
            return np.asarray(content["clean_label"]), np.asarray(content[self.labels])
        except Exception as error:
            raise self.damaged("it is cut short, or holds more than arrays of labels") from error
