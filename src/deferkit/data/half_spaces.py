"""The synthetic data of Mozannar et al. (2023), on which a linear team can be perfect."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.streams import stream
from deferkit.data.source import DataSource
from deferkit.data.splitting import numbered_ids
from deferkit.experts.simulated import sides

_CLUSTERS = 15


@dataclass(frozen=True, kw_only=True)
class HalfSpaces(DataSource):
    """One random plane divides the cases. On one side the label is a coin toss, and on the other a
    second plane gives it.

    Args:
        cases: How many to draw for training and validation.
        test_cases: How many for the test.
        features: The number of inputs.
        distribution: A mixture of Gaussian `clusters`, or `uniform` on the unit cube.
        validation_share: The fraction of `cases` held out for making choices.
    """

    cases: int = 1000
    test_cases: int = 5000
    features: int = 30
    distribution: Literal["clusters", "uniform"] = "clusters"
    validation_share: float = 0.1

    def __post_init__(self) -> None:
        require(
            min(self.cases, self.test_cases) >= 20, "data.cases and test_cases must be 20 or more."
        )
        require(self.features >= 2, "data.features must be 2 or more.")
        require(
            0.05 <= self.validation_share <= 0.5, "data.validation_share must be from 0.05 to 0.5."
        )

    def fingerprint(self) -> str:
        return "generated"

    def case_identity(self, seed: int) -> str:
        return f"{self} {seed}"

    def load(self, seed: int) -> Dataset:
        generator, shape = stream(seed, "data"), (self.cases + self.test_cases, self.features)
        inputs = generator.random(shape)
        if self.distribution == "clusters":
            own, size = generator.integers(_CLUSTERS, size=shape[0]), (_CLUSTERS, self.features)
            centres, spreads = generator.normal(size=size), generator.random(size)
            inputs = centres[own] + spreads[own] * generator.normal(size=shape)
        inputs = inputs.astype(np.float32)
        cut = self.cases - round(self.validation_share * self.cases)
        is_noise, labels = sides(inputs, inputs[:cut], seed)
        labels = np.where(is_noise, generator.integers(2, size=shape[0]), labels)
        cases = Cases(numbered_ids(shape[0]), inputs, labels)
        spans = slice(cut), slice(cut, self.cases), slice(self.cases, None)
        train, validation, test = map(cases.take, spans)
        return Dataset(train, validation, test, ("0", "1"))
