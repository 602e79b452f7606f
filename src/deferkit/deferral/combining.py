"""Deciding from an expert's answer and the classifier's probabilities together.

After Kerrigan, Smyth and Steyvers (2021): p(y | x, m) ∝ p(y | x)·C(m | y, x).
"""

import itertools

import numpy as np
from scipy.special import softmax

from deferkit.core.answers import WRONG, Answers
from deferkit.formulas.arrays import Weights
from deferkit.formulas.combining import SMALLEST_CHANCE

# The value of asking is never negative, so it has to pass this fraction of a mistake's cost.
MARGIN = 0.005
# Of experts × classes², which is the work for each case.
_MOST_CELLS = 20_000
_STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_TILTS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0)
_ANSWERS_OF_THE_PRIOR = 4


def fit_combiner(
    answers: Answers,
    labels: np.ndarray,
    mistakes: np.ndarray,
    probabilities: np.ndarray,
    has_rejector: bool = False,
) -> Weights:
    """Each expert's confusion C(m | y, x). `labels` has the label of each answer's case.

    Its diagonal is the method's a(x, y) or, for a method without one, `accuracy` (E, K), which the
    rejector's probability moves as far as `heed` says. The rest is shared among the wrong answers
    m in proportion to `errors[y, m]`·p(m | x)^`tilt`, since people tend to err towards what the
    classifier finds plausible too.

    `mistakes` are the positions of some wrong answers, and `probabilities` the classifier's for
    their cases.
    """
    experts, classes = answers.shape[1], probabilities.shape[1]
    counts, named = np.zeros((experts, classes, classes)), answers.values >= 0
    np.add.at(counts, (answers.experts[named], labels[named], answers.values[named]), 1)
    right, seen = counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)
    overall = (right.sum(axis=1, keepdims=True) + 1) / (seen.sum(axis=1, keepdims=True) + 2)
    accuracy = (right + _ANSWERS_OF_THE_PRIOR * overall) / (seen + _ANSWERS_OF_THE_PRIOR)
    wrong = counts * (1 - np.eye(classes))
    triples = answers.experts[mistakes], labels[mistakes], answers.values[mistakes]
    strength, tilt = _prior_of_errors(wrong, *triples, probabilities)
    errors = wrong + strength * _favourites(wrong.sum(axis=1)[:, None], np.arange(classes))
    fitted = Weights(accuracy=accuracy, errors=errors, tilt=tilt, heed=has_rejector / 2)
    return Weights.of(fitted.flat())


def obstacle(answers: Answers, classes: int) -> str | None:
    """Why these answers cannot be combined with a classifier, if they cannot."""
    if (answers.values == WRONG).any():
        return "it needs the expert's answers, and data.correct says only whether they were right"
    if answers.shape[1] * classes**2 > _MOST_CELLS:
        return f"it takes experts × classes² of at most {_MOST_CELLS:,}"
    return None


def _favourites(given: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The prior over wrong answers to each label: those that the expert often gives in error."""
    fractions = (given + 2) * (1 - np.eye(given.shape[-1])[labels])
    return fractions / fractions.sum(axis=-1, keepdims=True)


def _prior_of_errors(
    wrong: np.ndarray,
    experts: np.ndarray,
    labels: np.ndarray,
    said: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[float, float]:
    """The prior's strength and the tilt, averaged by how well each error follows from the rest."""
    own = np.eye(wrong.shape[1])[said]
    others = wrong[experts, labels] - own
    favourites = _favourites(wrong.sum(axis=1)[experts] - own, labels)
    grid = np.array(list(itertools.product(np.array(_STRENGTHS) * wrong.shape[1], _TILTS)))
    plausible, fits = np.maximum(probabilities, SMALLEST_CHANCE), []
    for strength, tilt in grid:
        fractions = (others + strength * favourites) * plausible**tilt
        fits.append(np.log((fractions * own).sum(axis=1) / fractions.sum(axis=1)).sum())
    weights = softmax(fits)
    return float(np.exp(weights @ np.log(grid[:, 0]))), float(weights @ grid[:, 1])
