"""Fitting the expert model, with its prior chosen by the evidence and no validation answers."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from deferkit.deferral.probit import Posterior, ProbitFit, fit_probit, posterior
from deferkit.deferral.rbf_features import Grid, rbf_over, screened
from deferkit.formulas.arrays import Weights
from deferkit.formulas.expert import DEVIATION, ExpertModel, with_rbf_features


class _Prior(NamedTuple):
    """A scale for each group of features, the lapse rate, and how alike experts are a priori."""

    constant: float = 1.5
    label: float = 0.3
    within: float = 0.3
    ease: float = 0.5
    embedding: float = 0.1
    input: float = 0.3
    columns: float = 0.1
    rbf: float = 4.0
    lapse: float = 0.05
    guess: float = 0.0
    kinship: float = 0.5


_WIDE = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_OPTIONS = {
    "label": _WIDE[:5],
    "within": _WIDE[:5],
    "ease": (0.1, 0.5, 1.5),
    "embedding": _WIDE,
    "input": _WIDE,
    "columns": (0.03, *_WIDE[:4]),
    "rbf": (1.0, 2.0, 4.0, 8.0, 16.0),
    "lapse": (0.0, 0.02, 0.05, 0.15),
    "guess": (0.0, 0.2, 0.4, 0.65),
    "kinship": (0.05, 0.5, 0.9),
}
_GROUPS = 8
_USUAL = _Prior()
_BARE = _Prior(label=0.1, within=0.1, ease=0.1, embedding=0.1, input=0.1, columns=0.03)
_SHARP = _BARE._replace(rbf=8.0, lapse=0.02, guess=0.4)
# Answers chosen at a sharp boundary look like coin tosses to any mild prior, so the search also
# starts from an expert who goes by the label alone, the embedding alone, or the input alone. The
# last is never wrong in one region, and often right elsewhere.
_STARTS = (
    _USUAL,
    _BARE._replace(label=3.0, lapse=0.0),
    _BARE._replace(embedding=30.0),
    _BARE._replace(input=30.0),
    _BARE._replace(input=10.0, lapse=0.0, guess=0.65),
)
_LOG_PENALTY_FOR_A_STEP = 0.4
# The evidence is stationary in the sites, so comparing priors needs only rough ones.
_ROUGH = 0.1
_ANSWERS_FOR_THE_PRIOR = 2000
_EXPERTS_FOR_THE_PRIOR = 40
_MOST_CURVED_EXPERTS = 16
_CURVES_TRIED = 6
# A curve whose log odds are below this is left out.
_UNLIKELY = -4.0
_CLEAR = 0.5
_SMALL_SCALE = 1.5


def fit_head(
    features: np.ndarray,
    experts: np.ndarray,
    right: np.ndarray,
    widths: tuple[int, ...],
    team_size: int,
) -> ExpertModel:
    """Each answer has a row of `features`, the position of its expert, and whether it was right.

    `widths` are those of the seven groups of features. The last holds a table's own columns.
    """
    ends = np.bincount(experts, minlength=team_size).cumsum()
    by_expert = np.split(experts.argsort(kind="stable"), ends[:-1])
    search = _Search(features, right, (*widths, 0), _sample(by_expert))
    search.climb(_STARTS)
    odds = _odds_of_curves(search) if team_size <= _MOST_CURVED_EXPERTS else {}
    prior, sites = search.averaged(), search.fits[search.best].sites
    fractions = dict(zip(odds, softmax([*odds.values(), 0.0]), strict=False))
    rbf = rbf_over(fractions, search.widths[6])
    if odds:
        starts, search = (search.best, _BARE, _SHARP), search.with_rbf_features(rbf)
        # Weak evidence gets a small prior variance: it guides queries, and hardly moves a route.
        if max(odds.values()) > _CLEAR:
            search.climb(starts)
            prior, sites = search.averaged(), search.fits[search.best].sites
        else:
            prior = prior._replace(rbf=_SMALL_SCALE)
    is_whole = sum(map(len, search.parts)) == len(features)
    final = search.posterior(prior, by_expert, sites if is_whole else None)
    rates = {"lapse": np.array(prior.lapse), "guess": np.array(prior.guess)}
    return ExpertModel(mean=final.mean, covariance=final.covariance, bumps=rbf, **rates)


class _Search:
    """The priors that have been tried on some of the answers, one part for each expert."""

    def __init__(
        self,
        features: np.ndarray,
        right: np.ndarray,
        widths: tuple[int, ...],
        parts: list[np.ndarray],
    ) -> None:
        self.features, self.right, self.widths, self.parts = features, right, widths, parts
        sizes = dict(zip(_Prior._fields, (*widths, 1, 1, len(parts) - 1), strict=True))
        self.options = {name: values for name, values in _OPTIONS.items() if sizes[name]}
        self.fits: dict[_Prior, ProbitFit] = {}

    def with_rbf_features(self, rbf: Weights) -> "_Search":
        widths = *self.widths[:-1], len(rbf.heights)
        return _Search(with_rbf_features(rbf, self.features), self.right, widths, self.parts)

    def fit(self, prior: _Prior, sites: np.ndarray | None = None) -> ProbitFit:
        blocks, outcomes = self._scaled(prior, self.parts)
        return fit_probit(blocks, outcomes, prior.lapse, prior.guess, prior.kinship, sites, _ROUGH)

    def posterior(
        self, prior: _Prior, parts: list[np.ndarray], sites: np.ndarray | None
    ) -> Posterior:
        blocks, outcomes = self._scaled(prior, parts)
        sites = fit_probit(blocks, outcomes, prior.lapse, prior.guess, prior.kinship, sites).sites
        mean, covariance, log_shrinkage = posterior(blocks, prior.kinship, sites)
        scales = np.repeat(prior[:_GROUPS], self.widths)
        return Posterior(mean * scales, covariance * np.outer(scales, scales), log_shrinkage)

    def _scaled(self, prior: _Prior, parts: list[np.ndarray]) -> tuple[list[Any], list[Any]]:
        scales = np.repeat(prior[:_GROUPS], self.widths)
        return [self.features[rows] * scales for rows in parts], [self.right[r] for r in parts]

    def merit(self, prior: _Prior) -> float:
        steps = sum(
            abs(values.index(getattr(prior, name)) - values.index(getattr(_USUAL, name)))
            for name, values in self.options.items()
        )
        return self.fits[prior].log_evidence - _LOG_PENALTY_FOR_A_STEP * steps

    @property
    def best(self) -> _Prior:
        return max(self.fits, key=self.merit)

    def climb(self, starts: tuple[_Prior, ...]) -> None:
        self.fits |= {start: self.fit(start) for start in starts}
        previous = None
        while (best := self.best) != previous:
            previous = best
            for name, values in self.options.items():
                for step in (-1, 1):
                    if 0 <= (place := values.index(getattr(best, name)) + step) < len(values):
                        prior = best._replace(**{name: values[place]})
                        if prior not in self.fits:
                            self.fits[prior] = self.fit(prior, self.fits[best].sites)
                            best = max(best, prior, key=self.merit)

    def averaged(self) -> _Prior:
        """Few answers cannot tell the priors apart, so those tried are averaged by their merit."""
        weights = softmax([*map(self.merit, self.fits)])
        tried = np.array(list(self.fits))
        scales = np.exp(weights @ np.log(tried[:, :_GROUPS]))
        return _Prior(*scales.tolist(), *(weights @ tried[:, _GROUPS:]).tolist())


def _odds_of_curves(straight: _Search) -> dict[Grid, float]:
    """The grids over a table's numeric columns that may explain the answers, with log odds."""
    features, width = straight.features, straight.widths[6]
    columns, rows = features[:, features.shape[1] - width :], np.concatenate(straight.parts)
    levels = (np.diff(np.sort(columns[rows], axis=0), axis=0) > 0).sum(axis=0)
    numeric = np.flatnonzero(levels >= 2)
    if not len(numeric):
        return {}
    # What the label explains is taken out. A slope is left in, since it may be part of a curve.
    known, residuals = sum(straight.widths[:4]), straight.right.astype(float)
    best = straight.posterior(straight.best, straight.parts, straight.fits[straight.best].sites)
    for part, mean in zip(straight.parts, best.mean, strict=True):
        residuals[part] -= ndtr(features[part, :known] @ mean[:known])
    curves = screened(columns[:, numeric] / DEVIATION, residuals, straight.parts)
    odds = {}
    for curve in curves[:_CURVES_TRIED]:
        if curve.log_odds > max(_UNLIKELY, curves[0].log_odds + 2 * _UNLIKELY):
            inputs = curve.grid._replace(inputs=tuple(numeric[list(curve.grid.inputs)].tolist()))
            curved = straight.with_rbf_features(rbf_over({inputs: 1.0}, width))
            priors = straight.best._replace(rbf=2.0), _SHARP
            evidence = max(curved.fit(prior).log_evidence for prior in priors)
            odds[inputs] = evidence - straight.fits[straight.best].log_evidence + curve.log_prior
    least = max([0.0, *odds.values()]) + _UNLIKELY
    return {grid: value for grid, value in odds.items() if value > least}


def _sample(by_expert: list[np.ndarray]) -> list[np.ndarray]:
    """Some answers of the busiest experts: one or two from each would not show how they differ."""
    busiest = sorted(range(len(by_expert)), key=lambda expert: -len(by_expert[expert]))
    parts = [by_expert[expert] for expert in sorted(busiest[:_EXPERTS_FOR_THE_PRIOR])]
    step = max(1, math.ceil(sum(map(len, parts)) / _ANSWERS_FOR_THE_PRIOR))
    return [rows[::step] for rows in parts]
