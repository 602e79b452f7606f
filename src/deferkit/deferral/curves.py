"""The curved form of the expert model: Gaussian bumps on a grid over a few of the inputs.

With a normal prior on their weights, the bumps are a Gaussian process in just those inputs.
Finding which inputs matter is most of the gain, so sets of them are compared by their evidence.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from deferkit.deferral.fitted_buffers import FittedBuffers
from deferkit.formulas.expert import with_bumps

# By the number of inputs in a set, the rows of bumps that are tried along each: their count, and
# in standard deviations their reach and width. One bump tells usual cases from unusual ones, and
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
# The curve's variance as a share of the noise's, when sets are screened.
_SIGNAL = 0.5


class Bumps(FittedBuffers):
    """Bump m is height · exp(−½ Σ precision · (component − centre)²)."""

    centres: Tensor  # (M, C)
    precisions: Tensor  # (M, C): 0 for a component that it does not depend on
    heights: Tensor

    def __init__(self, *tensors: Tensor) -> None:
        super().__init__()
        blank = torch.zeros(0, 0), torch.zeros(0, 0), torch.zeros(0)
        for name, tensor in zip(
            ("centres", "precisions", "heights"), tensors or blank, strict=True
        ):
            self.register_buffer(name, tensor)

    def forward(self, features: Tensor) -> Tensor:
        return with_bumps(self, features)


class Grid(NamedTuple):
    """So many bumps along each of some components."""

    inputs: tuple[int, ...]
    bumps: int
    reach: float
    width: float

    def places(self) -> Tensor:
        return torch.linspace(-self.reach, self.reach, self.bumps, dtype=torch.float64)

    def height(self) -> float:
        """That at which the squares of the bumps sum to 1, on average over normal inputs."""
        variance = 1 + self.width**2 / 2
        squares = (
            (-self.places().square() / (2 * variance)).exp() * self.width / (2 * variance) ** 0.5
        )
        return float(squares.sum()) ** (-len(self.inputs) / 2)


class Curve(NamedTuple):
    """A grid, and the log of its odds against no curve at all."""

    grid: Grid
    log_odds: float
    log_prior: float


def bumps_over(grids: dict[Grid, float], width: int, deviation: float) -> Bumps:
    """Each grid comes with its share of the prior variance. `deviation` is that of a component."""
    parts = []
    for grid, share in grids.items():
        inputs, places, spread = grid.inputs, grid.places(), grid.width
        points = torch.cartesian_prod(*[places] * len(inputs)).view(-1, len(inputs))
        centres, precisions = torch.zeros(2, len(points), width, dtype=torch.float64)
        centres[:, inputs], precisions[:, inputs] = points * deviation, (spread * deviation) ** -2
        height = math.sqrt(share) * grid.height()
        parts.append((centres, precisions, centres.new_full((len(points),), height)))
    return Bumps(*map(torch.cat, zip(*parts, strict=True)))


def screened(values: Tensor, residuals: Tensor, by_expert: list[Tensor]) -> list[Curve]:
    """Grids over the standardised columns of `values`, best first, by a quick Gaussian evidence."""
    busiest = sorted(by_expert, key=len, reverse=True)[:_EXPERTS_SCREENED]
    step = math.ceil(sum(map(len, busiest)) / _ANSWERS_SCREENED) or 1
    parts = [rows[::step] for rows in busiest if len(rows) >= _FEWEST_ANSWERS * step]
    count = values.shape[1]
    if not parts or not count:
        return []

    def judged(sets: list[tuple[int, ...]]) -> list[Curve]:
        found = []
        for row in _ROWS[len(sets[0])] if sets else ():
            log_prior = _LOG_PRIOR - math.log(math.comb(count, len(sets[0])))
            grids = [Grid(inputs, *row) for inputs in sets]
            odds = torch.stack([_log_odds(values[rows], residuals[rows], grids) for rows in parts])
            pairs = zip(grids, (odds.sum(dim=0) + log_prior).tolist(), strict=True)
            found += [Curve(*pair, log_prior) for pair in pairs]
        return sorted(found, key=lambda curve: -curve.log_odds)

    singles = judged([(column,) for column in range(count)])
    likeliest = sorted(list(dict.fromkeys(c.grid.inputs[0] for c in singles))[:_MOST_INPUTS])
    pairs = judged(list(itertools.combinations(likeliest, 2)))
    wider = {tuple(sorted({*c.grid.inputs, other})) for c in pairs[:2] for other in likeliest}
    triples = judged(sorted(inputs for inputs in wider if len(inputs) == 3))
    return sorted(singles + pairs + triples, key=lambda curve: -curve.log_odds)


def _log_odds(values: Tensor, residuals: Tensor, grids: list[Grid]) -> Tensor:
    """Of a Gaussian process against noise alone, with the noise's variance integrated out."""
    places, spread = grids[0].places(), grids[0].width
    along = (-((values.T[..., None] - places) / spread).square() / 2).exp()
    columns, residuals = torch.tensor([grid.inputs for grid in grids]), residuals - residuals.mean()
    features = along[columns[:, 0]]
    for column in columns.T[1:]:
        features = (features[..., None] * along[column][:, :, None]).flatten(2)
    features = features - features.mean(dim=1, keepdim=True)
    # A coarse grid needs larger weights to bend as far.
    features = (
        features
        * (_SIGNAL / features.square().mean(dim=1).sum(dim=1).clamp(min=1e-3)).sqrt()[:, None, None]
    )
    factor = torch.linalg.cholesky(features.mT @ features + torch.eye(features.shape[2]))
    pull = torch.linalg.solve_triangular(factor, features.mT @ residuals[:, None], upper=False)
    explained = pull.square().sum(dim=(1, 2)) / residuals.square().sum().clamp(min=1e-9)
    return -len(residuals) / 2 * (-explained).log1p() - factor.diagonal(0, 1, 2).log().sum(dim=1)
