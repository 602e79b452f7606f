"""What the two sets of real CIFAR-10 answers have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from deferkit.core.cases import Cases
from deferkit.core.errors import UserError, require
from deferkit.core.files import PublishedFile
from deferkit.core.hashing import file_digest
from deferkit.experts.base import Expert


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
