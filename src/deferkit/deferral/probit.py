"""Bayesian probit regression by expectation propagation.

A careful expert gives separable data, where the Laplace approximation badly misjudges both the
posterior's spread and the evidence. Queries depend on the first, and prior scales on the second.
"""

import math
from collections.abc import Sequence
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
) -> ProbitFit:
    """Each group of cases has its own D weights; the (G·D, G·D) prior may tie them together.

    `lapse` is the chance that an outcome is the opposite of what the probit gave.
    """
    groups, width = len(features), features[0].shape[1]
    sizes = [len(block) for block in features]
    sign = 2 * torch.cat(list(right)).double() - 1
    sites = sign.new_zeros(2, len(sign)) if sites is None else sites
    previous = torch.full_like(sign, torch.inf)
    for _ in range(_MOST_SWEEPS):
        precision, shift = sites
        pieces = list(zip(features, precision.split(sizes), shift.split(sizes), strict=True))
        factor = torch.linalg.cholesky(
            prior_precision + torch.block_diag(*(x.T @ (x * t[:, None]) for x, t, _ in pieces))
        )
        whole = torch.cholesky_inverse(factor)
        pull = torch.cat([x.T @ s for x, _, s in pieces])
        mean = (whole @ pull).view(groups, width)
        covariance = whole.view(groups, width, groups, width).diagonal(0, 0, 2).permute(2, 0, 1)
        centre = torch.cat([x @ m for x, m in zip(features, mean, strict=True)])
        spread = torch.cat(
            [((x @ c) * x).sum(1) for x, c in zip(features, covariance, strict=True)]
        )

        # The cavity: the belief about each case's score, without that case's own answer.
        variance = 1 / (1 / spread - precision).clamp(min=1e-9)
        location = variance * (centre / spread - shift)
        scale = (1 + variance).sqrt()
        z = sign * location / scale
        log_chance = torch.special.log_ndtr(z) + math.log1p(-2 * lapse)
        log_chance = torch.logaddexp(log_chance, z.new_tensor(lapse).log())
        if not len(z) or (z - previous).abs().max() < _TOLERANCE:
            break
        previous = z
        hazard = (1 - 2 * lapse) * (-z.square() / 2 - log_chance).exp() / math.sqrt(2 * math.pi)
        # A likely lapse would widen the posterior, which can make the sweeps diverge.
        curvature = (hazard * (z + hazard)).clamp(min=0) / (1 + variance)
        matched = torch.stack([curvature, sign * hazard / scale + location * curvature])
        sites = torch.lerp(sites, matched / (1 - variance * curvature), _STEP)

    site_terms = (precision * variance).log1p() + location.square() / variance
    site_terms -= centre.square() / spread
    log_evidence = (
        log_chance.sum()
        + (site_terms.sum() + pull @ mean.flatten() + prior_precision.logdet()) / 2
        - factor.diagonal().log().sum()
    )
    return ProbitFit(mean, covariance.contiguous(), float(log_evidence), sites)
