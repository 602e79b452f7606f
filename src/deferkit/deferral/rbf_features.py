"""The curved form of the expert model: RBF features on a grid over a few of the inputs.

With a normal prior on their weights, they are a Gaussian process in just those inputs.
Finding which inputs matter is most of the gain, so sets of them are compared by their evidence.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from deferkit.formulas.arrays import Weights
from deferkit.formulas.expert import DEVIATION

# By the number of inputs in a set, the rows of centres that are tried along each: their count, and
# in standard deviations their reach and width. One centre tells usual cases from unusual ones, and
# two an interaction. Few answers can find those, and more can afford a finer grid.
_ROWS = {
    1: ((1, 0.0, 0.7), (5, 2.2, 0.95), (11, 2.2, 0.4)),
    2: ((1, 0.0, 1.0), (2, 1.2, 1.1), (4, 2.2, 1.25), (7, 2.2, 0.65)),
    3: ((1, 0.0, 1.2), (4, 2.2, 1.25)),
}
_LOG_PRIOR = -2.0
_MOST_INPUTS = 20
_ANSWERS_SCREENED = 600
_EXPERTS_SCREENED = 4
_FEWEST_ANSWERS = 12
# The curve's variance as a fraction of the noise's, when sets are screened.
_SIGNAL = 0.5


class Grid(NamedTuple):
    """So many centres along each of some components."""

    inputs: tuple[int, ...]
    size: int
    reach: float
    width: float

    def places(self) -> np.ndarray:
        return np.linspace(-self.reach, self.reach, self.size)

    def height(self) -> float:
        """That at which the squares of the features sum to 1, on average over normal inputs."""
        variance = 1 + self.width**2 / 2
        squares = (
            np.exp(-(self.places() ** 2) / (2 * variance)) * self.width / (2 * variance) ** 0.5
        )
        return float(squares.sum()) ** (-len(self.inputs) / 2)


class Curve(NamedTuple):
    """A grid, and the log of its odds against no curve at all."""

    grid: Grid
    log_odds: float
    log_prior: float


def rbf_over(grids: dict[Grid, float], width: int) -> Weights:
    """Each grid comes with its fraction of the prior variance."""
    parts = [(np.zeros((0, width)), np.zeros((0, width)), np.zeros(0))]
    for grid, fraction in grids.items():
        points = np.array([*itertools.product(grid.places(), repeat=len(grid.inputs))])
        centres, precisions = np.zeros((2, len(points), width))
        centres[:, grid.inputs] = points * DEVIATION
        precisions[:, grid.inputs] = (grid.width * DEVIATION) ** -2
        height = math.sqrt(fraction) * grid.height()
        parts.append((centres, precisions, np.full(len(points), height)))
    centres, precisions, heights = map(np.concatenate, zip(*parts, strict=True))
    return Weights(centres=centres, precisions=precisions, heights=heights)


def screened(values: np.ndarray, residuals: np.ndarray, by_expert: list[np.ndarray]) -> list[Curve]:
    """Grids over the standardised columns of `values`, best first, by a quick Gaussian evidence."""
    busiest = sorted(by_expert, key=len, reverse=True)[:_EXPERTS_SCREENED]
    step = math.ceil(sum(map(len, busiest)) / _ANSWERS_SCREENED) or 1
    parts = [rows[::step] for rows in busiest if len(rows) >= _FEWEST_ANSWERS * step]
    count = values.shape[1]
    if not parts:
        return []

    def judged(sets: list[tuple[int, ...]]) -> list[Curve]:
        found = []
        for row in _ROWS[len(sets[0])] if sets else ():
            log_prior = _LOG_PRIOR - math.log(math.comb(count, len(sets[0])))
            grids = [Grid(inputs, *row) for inputs in sets]
            odds = np.stack([_log_odds(values[rows], residuals[rows], grids) for rows in parts])
            pairs = zip(grids, (odds.sum(axis=0) + log_prior).tolist(), strict=True)
            found += [Curve(*pair, log_prior) for pair in pairs]
        return sorted(found, key=lambda curve: -curve.log_odds)

    singles = judged([(column,) for column in range(count)])
    likeliest = sorted(list(dict.fromkeys(c.grid.inputs[0] for c in singles))[:_MOST_INPUTS])
    pairs = judged(list(itertools.combinations(likeliest, 2)))
    wider = {tuple(sorted({*c.grid.inputs, other})) for c in pairs[:2] for other in likeliest}
    triples = judged(sorted(inputs for inputs in wider if len(inputs) == 3))
    return sorted(singles + pairs + triples, key=lambda curve: -curve.log_odds)


def _log_odds(values: np.ndarray, residuals: np.ndarray, grids: list[Grid]) -> np.ndarray:
    """Of a Gaussian process against noise alone, with the noise's variance integrated out."""
    places, spread = grids[0].places(), grids[0].width
    along = np.exp(-(((values.T[..., None] - places) / spread) ** 2) / 2)
    columns, residuals = np.array([grid.inputs for grid in grids]), residuals - residuals.mean()
    features = along[columns[:, 0]]
    for column in columns.T[1:]:
        features = np.einsum("gna,gnb->gnab", features, along[column])
        features = features.reshape(len(grids), len(values), -1)
    # The features are centred and scaled through their products, which are far smaller.
    count, transposed = len(values), features.swapaxes(1, 2)
    means = transposed @ np.full(count, 1 / count)
    gram = transposed @ features - count * means[:, :, None] * means[:, None]
    # A coarse grid needs larger weights to bend as far.
    prior = _SIGNAL / (np.trace(gram, axis1=1, axis2=2) / count).clip(min=1e-3)
    precision = gram * prior[:, None, None] + np.eye(gram.shape[1])
    pull = (transposed @ residuals)[..., None]
    explained = prior * (pull * np.linalg.solve(precision, pull)).sum(axis=(1, 2))
    explained /= max(residuals @ residuals, 1e-9)
    return -count / 2 * np.log1p(-explained) - np.linalg.slogdet(precision)[1] / 2
