"""The quantities in the paper's bounds: Θ, Θ₂ and the Rademacher complexity."""

import math

import numpy as np
import pandas as pd

from deferkit.core.errors import require
from deferkit.finite.erm import erm, joint_erm
from deferkit.finite.hypotheses import HypothesisClass
from deferkit.finite.population import Answered, Labelled, Population
from deferkit.finite.systems import Pair, Systems


def coefficients(
    systems: Systems,
    predictors: HypothesisClass,
    population: Population,
    random: np.random.Generator,
) -> dict[str, float]:
    """Θ around a best pair, and Θ₂ around a best predictor of the expert's errors."""
    best_pair = joint_erm(systems, population, random)
    errors = Labelled(population.columns, population.expert_wrong, population.weights)
    best_predictor = erm(predictors, errors, random)
    return {
        "theta": rejector_coefficient(systems, population, best_pair),
        "theta_2": disagreement_coefficient(predictors, population, best_predictor),
    }


def rejector_coefficient(systems: Systems, population: Population, centre: Pair) -> float:
    """Θ (eq. 19). It is infinite if pairs that always decide alike can differ on deferring."""
    systems.classifiers.require_points(population.points, "classifiers")
    decisions = np.where(
        systems.rejectors.table[centre.rejector, population.columns],
        population.answers,
        systems.classifiers.table[centre.classifier, population.columns],
    )
    # A pair's distance from the centre is its loss when the centre's decisions are the labels.
    imitation = Answered(population.columns, decisions, population.weights, population.answers)
    distances = systems.losses(imitation).min(axis=0)
    differs = systems.rejectors.table != systems.rejectors.table[centre.rejector]
    return _coefficient(differs, distances, population.point_masses)


def disagreement_coefficient(
    hypotheses: HypothesisClass, population: Population, centre: int
) -> float:
    """Θ₂ (eq. 20), around the hypothesis in row `centre`."""
    hypotheses.require_points(population.points, "hypotheses")
    differs = hypotheses.table != hypotheses.table[centre]
    return _coefficient(differs, differs @ population.point_masses, population.point_masses)


def _coefficient(differs: np.ndarray, distances: np.ndarray, masses: np.ndarray) -> float:
    # A point joins the disagreement region at the radius of the nearest hypothesis that differs
    # there. Between those radii the ratio only falls, so the supremum is at one of them.
    radii = np.where(differs, distances[:, None], np.inf).min(axis=0)[masses > 0]
    if radii.min() == 0:
        return math.inf
    order = radii.argsort()
    return float((masses[masses > 0][order].cumsum() / radii[order]).max())


def rademacher_complexity(
    hypotheses: HypothesisClass,
    population: Population,
    cases: int,
    random: np.random.Generator,
    draws: int = 1000,
) -> tuple[float, float]:
    """A Monte Carlo estimate of E sup (1/n) Σ σᵢ h(xᵢ), with h read as ±1, and its standard error.

    That is the best agreement with random labels, scaled so that chance is 0 and a perfect fit
    is 1. In that form it also serves multiclass and partial classes.
    """
    require(cases >= 1 and draws >= 1, "A Rademacher complexity needs at least one case and draw.")
    hypotheses.require_points(population.points, "hypotheses")
    chance = 1 / hypotheses.label_count
    estimates = []
    for _ in range(draws):
        columns = population.draw(cases, random).columns
        noise = random.integers(hypotheses.label_count, size=cases)
        agreement = 1 - hypotheses.mistakes(columns, noise).mean(axis=1).min()
        estimates.append((agreement - chance) / (1 - chance))
    return float(np.mean(estimates)), float(pd.Series(estimates).sem())
