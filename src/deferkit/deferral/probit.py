"""Bayesian probit regression by expectation propagation.

A careful expert gives separable data, where the Laplace approximation badly misjudges both the
posterior's spread and the evidence. Queries depend on the first, and prior scales on the second.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

_MOST_SWEEPS = 60
_STEP = 0.7
_TOLERANCE = 5e-3


class ProbitFit(NamedTuple):
    mean: Tensor  # (G, D)
    covariance: Tensor  # (G, D, D): each group's own block
    log_evidence: float
    sites: Tensor  # (2, N): a later fit to the same data can start from them


def fit_probit(
    features: Sequence[Tensor],
    right: Sequence[Tensor],
    prior_precision: Tensor,
    lapse: float = 0.0,
    sites: Tensor | None = None,
    kinship: float | None = None,
    guess: float = 0.0,
) -> ProbitFit:
    """Each group of cases has its own D weights; the (G·D, G·D) prior may tie them together.

    With `kinship` the prior is (D, D), and that share of it is common to all groups. The work
    then grows with their number, and not with its cube.

    `lapse` is the chance that an outcome is the opposite of what the probit gave. `guess` is the
    further chance of a right answer where it gave a wrong one.
    """
    solve = _together if kinship is None else partial(_as_kin, kinship=kinship)
    sizes = [len(block) for block in features]
    sign = 2 * torch.cat(list(right)).double() - 1
    sites = sign.new_zeros(2, len(sign)) if sites is None else sites
    span, least = 1 - 2 * lapse - guess, (lapse + guess * (sign > 0)).double().log()
    previous = torch.full_like(sign, torch.inf)
    for _ in range(_MOST_SWEEPS):
        precision, shift = sites
        pieces = list(zip(features, precision.split(sizes), shift.split(sizes), strict=True))
        pull = torch.stack([x.T @ s for x, _, s in pieces])
        curvatures = torch.stack([x.T @ (x * t[:, None]) for x, t, _ in pieces])
        mean, covariance, log_shrinkage = solve(prior_precision, curvatures, pull)
        centre = torch.cat([x @ m for x, m in zip(features, mean, strict=True)])
        spread = torch.cat(
            [((x @ c) * x).sum(1) for x, c in zip(features, covariance, strict=True)]
        )

        # The cavity: the belief about each case's score, without that case's own answer.
        variance = 1 / (1 / spread - precision).clamp(min=1e-9)
        location = variance * (centre / spread - shift)
        scale = (1 + variance).sqrt()
        z = sign * location / scale
        log_chance = torch.logaddexp(torch.special.log_ndtr(z) + math.log(span), least)
        if not len(z) or (z - previous).abs().max() < _TOLERANCE:
            break
        previous = z
        hazard = span * (-z.square() / 2 - log_chance).exp() / math.sqrt(2 * math.pi)
        # A likely lapse would widen the posterior, which can make the sweeps diverge.
        curvature = (hazard * (z + hazard)).clamp(min=0) / (1 + variance)
        matched = torch.stack([curvature, sign * hazard / scale + location * curvature])
        sites = torch.lerp(sites, matched / (1 - variance * curvature), _STEP)

    site_terms = (precision * variance).log1p() + location.square() / variance
    site_terms -= centre.square() / spread
    log_evidence = log_chance.sum() + (site_terms.sum() + (pull * mean).sum() - log_shrinkage) / 2
    return ProbitFit(mean, covariance.contiguous(), float(log_evidence), sites)


def _together(prior: Tensor, curvatures: Tensor, pull: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's mean and covariance, and the log ratio of the precisions' determinants."""
    groups, width = pull.shape
    whole, log_determinant = _inverted(prior + torch.block_diag(*curvatures))
    covariance = whole.view(groups, width, groups, width).diagonal(0, 0, 2).permute(2, 0, 1)
    return (whole @ pull.flatten()).view_as(pull), covariance, log_determinant - prior.logdet()


def _as_kin(
    prior: Tensor, curvatures: Tensor, pull: Tensor, kinship: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`_together`, for weights that are a common part plus each group's own."""
    if len(pull) == 1:
        return _together(prior, curvatures, pull)
    common, own = prior / kinship, prior / (1 - kinship)
    given_common, log_determinants = _inverted(own + curvatures)
    reach = given_common @ own
    lent = (own - own @ reach).sum(dim=0)
    spread, log_determinant = _inverted(common + (lent + lent.T) / 2)
    centre = spread @ (pull[:, None] @ reach).sum(dim=0)[0]
    mean = (given_common @ pull[..., None])[..., 0] + reach @ centre
    log_shrinkage = (log_determinants - own.logdet()).sum() + log_determinant - common.logdet()
    return mean, given_common + reach @ spread @ reach.mT, log_shrinkage


def _inverted(precision: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse, and the logarithm of the determinant."""
    factor = torch.linalg.cholesky(precision)
    return torch.cholesky_inverse(factor), 2 * factor.diagonal(0, -2, -1).log().sum(dim=-1)
