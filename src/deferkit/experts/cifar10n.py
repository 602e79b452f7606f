"""CIFAR-10N: crowd workers' answers to the training images (Wei et al., 2022; CC BY-NC 4.0)."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from deferkit.core.cases import Dataset
from deferkit.core.files import PublishedFile
from deferkit.experts.cifar10_people import Cifar10People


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
