"""A simulated expert who is right on one side of a plane through the inputs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.large_arrays import chunk_by_chunk
from deferkit.core.streams import stream
from deferkit.experts.base import SimulatedExpert, chance, right_where


@dataclass(frozen=True, kw_only=True)
class RegionExpert(SimulatedExpert):
    """Simulated: right on the cases that lie furthest along a direction, and wrong on the rest.

    Args:
        direction: `brightness` is the mean of the inputs, `colour` is red minus blue, and `random`
            is drawn from the seed.
        share: The fraction of the training cases on which the expert is right.
        noise: The probability that a case is treated as lying on the other side.
    """

    direction: Literal["brightness", "colour", "random"] = "brightness"
    share: float = 0.5
    noise: float = 0.0

    def __post_init__(self) -> None:
        require(0 < self.share < 1, "expert.share must lie between 0 and 1.")
        require(0 <= self.noise <= 1, "expert.noise must be from 0 to 1.")

    def simulate(self, dataset: Dataset, cases: Cases, seed: int) -> np.ndarray:
        normal = self._normal(cases.inputs.shape[1:], seed)
        boundary = np.quantile(_project(dataset.train.inputs, normal), 1 - self.share)
        inside = _project(cases.inputs, normal) > boundary
        flipped = chance(cases, seed, "noise") < self.noise
        return right_where(inside != flipped, cases, len(dataset.classes), seed)

    def _normal(self, shape: tuple[int, ...], seed: int) -> np.ndarray:
        if self.direction == "random":
            return stream(seed, "expert", "direction").normal(size=shape)
        if self.direction == "brightness":
            return np.ones(shape)
        require(
            len(shape) == 3 and shape[0] == 3,
            "expert.direction=colour needs colour images. Choose brightness or random.",
        )
        return np.ones(shape) * np.array([1.0, 0.0, -1.0])[:, None, None]


def _project(inputs: np.ndarray, normal: np.ndarray) -> np.ndarray:
    return chunk_by_chunk(lambda chunk: [np.tensordot(chunk, normal, normal.ndim)], inputs)[0]
