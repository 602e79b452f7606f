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

# By the number of inputs in a set: the bumps along each, out to `_REACH` standard deviations.
_BUMPS = {1: 11, 2: 7, 3: 5}
_REACH = 2.2
_OVERLAP = 0.85
_MOST_INPUTS = 20
_ANSWERS_SCREENED = 600
_EXPERTS_SCREENED = 4
_FEWEST_ANSWERS = 12
# The curve's variance as a share of the noise's, when sets are screened.
_SIGNAL = 0.7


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
        """The features, which end in the components, followed by the bumps."""
        if not len(self.heights):
            return features
        components, pull = features[:, -self.centres.shape[1] :], self.precisions * self.centres
        distance = components.square() @ self.precisions.T - 2 * components @ pull.T
        distance = distance + (pull * self.centres).sum(dim=1)
        return torch.cat([features, self.heights * (-distance / 2).exp()], dim=1)


class Curve(NamedTuple):
    """A set of components, and the log of its odds against no curve at all."""

    inputs: tuple[int, ...]
    log_odds: float
    log_prior: float


def bumps_over(sets: dict[tuple[int, ...], float], width: int, deviation: float) -> Bumps:
    """Each set comes with its share of the prior variance. `deviation` is that of a component."""
    parts = []
    for inputs, share in sets.items():
        places, spread = _grid(len(inputs))
        grid = torch.cartesian_prod(*[places] * len(inputs)).view(-1, len(inputs))
        centres, precisions = torch.zeros(2, len(grid), width, dtype=torch.float64)
        centres[:, inputs], precisions[:, inputs] = grid * deviation, (spread * deviation) ** -2
        height = math.sqrt(share / _summed_squares() ** len(inputs))
        parts.append((centres, precisions, centres.new_full((len(grid),), height)))
    return Bumps(*map(torch.cat, zip(*parts, strict=True)))


def screened(values: Tensor, residuals: Tensor, by_expert: list[Tensor]) -> list[Curve]:
    """Sets of the standardised columns of `values`, best first, by a quick Gaussian evidence."""
    busiest = sorted(by_expert, key=len, reverse=True)[:_EXPERTS_SCREENED]
    step = math.ceil(sum(map(len, busiest)) / _ANSWERS_SCREENED) or 1
    parts = [rows[::step] for rows in busiest if len(rows) >= _FEWEST_ANSWERS * step]
    count = values.shape[1]
    if not parts or not count:
        return []

    def judged(sets: list[tuple[int, ...]]) -> list[Curve]:
        if not sets:
            return []
        log_prior = -math.log(math.comb(count, len(sets[0]))) - (len(sets[0]) == 3)
        odds = sum(_log_odds(values[rows], residuals[rows], sets) for rows in parts)
        found = zip(sets, (odds + log_prior).tolist(), strict=True)  # type: ignore[attr-defined]
        return sorted((Curve(*pair, log_prior) for pair in found), key=lambda c: -c.log_odds)

    singles = judged([(column,) for column in range(count)])
    likeliest = sorted(curve.inputs[0] for curve in singles[:_MOST_INPUTS])
    pairs = judged(list(itertools.combinations(likeliest, 2)))
    wider = {tuple(sorted({*pair.inputs, other})) for pair in pairs[:2] for other in likeliest}
    triples = judged(sorted(inputs for inputs in wider if len(inputs) == 3))
    return sorted(singles + pairs + triples, key=lambda curve: -curve.log_odds)


def _log_odds(values: Tensor, residuals: Tensor, sets: list[tuple[int, ...]]) -> Tensor:
    """Of a Gaussian process against noise alone, with the noise's variance integrated out."""
    places, spread = _grid(len(sets[0]))
    along = (-((values.T[..., None] - places) / spread).square() / 2).exp()
    along = along / math.sqrt(_summed_squares())
    columns, residuals = torch.tensor(sets), residuals - residuals.mean()
    features = along[columns[:, 0]]
    for column in columns.T[1:]:
        features = (features[..., None] * along[column][:, :, None]).flatten(2)
    features = features - features.mean(dim=1, keepdim=True)
    factor = torch.linalg.cholesky(_SIGNAL * features.mT @ features + torch.eye(features.shape[2]))
    pull = torch.linalg.solve_triangular(factor, features.mT @ residuals[:, None], upper=False)
    explained = _SIGNAL * pull.square().sum(dim=(1, 2)) / residuals.square().sum().clamp(min=1e-9)
    return -len(residuals) / 2 * (-explained).log1p() - factor.diagonal(0, 1, 2).log().sum(dim=1)


def _grid(inputs: int) -> tuple[Tensor, float]:
    """The centres along one input, and the bumps' deviation."""
    places = torch.linspace(-_REACH, _REACH, _BUMPS[inputs], dtype=torch.float64)
    return places, _OVERLAP * float(places[1] - places[0])


def _summed_squares() -> float:
    """Of a row of bumps of height 1, at any point inside it."""
    return _OVERLAP * math.sqrt(math.pi)
