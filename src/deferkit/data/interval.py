"""The synthetic data of Charusaie et al. (2022), figure 4."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.streams import stream
from deferkit.data.source import DataSource
from deferkit.data.splitting import divided, numbered_ids


@dataclass(frozen=True, kw_only=True)
class Interval(DataSource):
    """x is uniform on [0, 1]. The label is 1 above the boundary, and a fair coin below it.

    Args:
        cases: How many to draw.
        boundary: Between 0 and 1.
        validation_share: The fraction of the cases held out for making choices.
        test_share: The fraction held out for judging the result.
    """

    cases: int = 4000
    boundary: float = 0.3
    validation_share: float = 0.15
    test_share: float = 0.25

    def __post_init__(self) -> None:
        require(self.cases >= 20, "data.cases must be 20 or more.")
        require(0 < self.boundary < 1, "data.boundary must lie between 0 and 1.")

    def fingerprint(self) -> str:
        # The settings and the seed determine every case.
        return "generated"

    def case_identity(self, seed: int) -> str:
        return f"interval {self.boundary} {seed}"

    def load(self, seed: int) -> Dataset:
        generator = stream(seed, "data")
        inputs = generator.random((self.cases, 1), dtype=np.float32)
        labels = np.where(inputs[:, 0] > self.boundary, 1, generator.integers(2, size=self.cases))
        cases = Cases(numbered_ids(self.cases), inputs, labels)
        return divided(cases, ("0", "1"), self.validation_share, self.test_share, seed)
