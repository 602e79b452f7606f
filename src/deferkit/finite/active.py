"""Active learners that ask the expert only where a version space disagrees (section 6).

Each returns its rounds, from round 0 (nothing asked) to the one at which it stopped. The
population stands for the stream of cases and for the expert: a learner sees only the answers that
it draws, and each is counted.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from deferkit.core.errors import require
from deferkit.finite.erm import TOLERANCE, BestClassifiers, least, random_member
from deferkit.finite.hypotheses import HypothesisClass
from deferkit.finite.population import Answered, Labelled, Population
from deferkit.finite.systems import Pair, Systems


class EmptyVersionSpaceWarning(UserWarning):
    """No hypothesis fits everything seen, so the learner's guarantee does not hold."""


@dataclass(frozen=True, eq=False)
class Round:
    asked: Answered | None  # in this round; None in round 0
    answers_used: int
    version_space: np.ndarray  # a mask of the error predictors, or of the rejectors
    disagreement: float  # the chance of a case on which the version space disagrees
    emptied: bool  # the version space now holds those that err least
    pair: Pair  # what the learner returns if it stops here


def dod(
    systems: Systems,
    error_predictors: HypothesisClass,
    population: Population,
    labelled: Labelled,
    random: np.random.Generator,
    *,
    batch: int,
    rounds: int,
) -> list[Round]:
    """Disagreement on Disagreements (Algorithm 1), with k = `batch` and T = `rounds`.

    An error predictor's 1 means that the expert is wrong. A survivor stands in for the expert on
    the labelled cases, and the pair with the least deferral loss on them is returned.
    """
    error_predictors.require_total_binary("error predictors")
    error_predictors.require_points(systems.classifiers.points, "error predictors")
    best = BestClassifiers(systems, labelled)

    def choose(survivors: np.ndarray) -> Pair:
        imputed = error_predictors.table[random_member(survivors, random), labelled.columns]
        losses = best.losses + systems.deferred_losses(labelled, imputed)
        return best.random_pair(least(losses), random)

    def refuted(asked: Answered) -> np.ndarray:
        return error_predictors.mistakes(asked.columns, asked.expert_wrong)

    mistakes = np.zeros(len(error_predictors))
    return _search(error_predictors, mistakes, refuted, choose, population, random, batch, rounds)


def rejector_disagreement(
    systems: Systems,
    population: Population,
    labelled: Labelled,
    random: np.random.Generator,
    *,
    batch: int,
    rounds: int,
) -> list[Round]:
    """The algorithm of section 6.1.

    It starts from the pairs that classify every labelled case that they keep (eq. 16, which takes
    `population.without_answers()`), and drops those that defer a case the expert gets wrong.
    """
    best = BestClassifiers(systems, labelled)

    def choose(survivors: np.ndarray) -> Pair:
        return best.random_pair(survivors, random)

    def refuted(asked: Answered) -> np.ndarray:
        return systems.rejectors.table[:, asked.columns] * asked.expert_wrong

    # If even the best pairs misclassify a case that they keep, each starts out refuted.
    mistakes = np.where(least(best.losses), float(best.losses.min() > TOLERANCE), np.inf)
    return _search(systems.rejectors, mistakes, refuted, choose, population, random, batch, rounds)


def _search(
    hypotheses: HypothesisClass,
    mistakes: np.ndarray,
    refuted: Callable[[Answered], np.ndarray],  # (hypothesis, case): 1 where the answer refutes it
    choose: Callable[[np.ndarray], Pair],
    population: Population,
    random: np.random.Generator,
    batch: int,
    rounds: int,
) -> list[Round]:
    """Each hypothesis's count of `mistakes` is kept, so one that noise removed can come back."""
    require(batch >= 1, f"batch is {batch}, but a round must ask at least one question.")
    require(rounds >= 0, f"rounds is {rounds}, but it cannot be negative.")
    hypotheses.require_points(population.points, "hypotheses")
    history: list[Round] = []
    asked = None
    for number in range(rounds + 1):
        survivors, emptied = least(mistakes), bool(mistakes.min() > 0)
        region = hypotheses.disagreement(survivors)
        mass = float(population.point_masses @ region)
        history.append(Round(asked, number * batch, survivors, mass, emptied, choose(survivors)))
        if mass == 0 or number == rounds:
            break
        asked = population.draw(batch, random, region)
        mistakes = mistakes + refuted(asked).sum(axis=1)
    if emptied:
        warnings.warn(
            "The version space emptied, so the learner went on with the hypotheses that err least.",
            EmptyVersionSpaceWarning,
            stacklevel=3,
        )
    return history


def after(history: list[Round], rounds: int) -> Round:
    """Where a learner stood after this many rounds, though it may have stopped sooner."""
    return history[min(rounds, len(history) - 1)]
