"""CIFAR-10H: people's votes on the test images (Peterson et al., 2019; CC BY-NC-SA 4.0)."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Dataset
from deferkit.core.files import PublishedFile
from deferkit.experts.base import draw_from
from deferkit.experts.cifar10_people import Cifar10People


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
