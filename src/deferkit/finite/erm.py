"""Empirical risk minimisers (section 4). Given a population, they return its exact optimum.

Ties are broken uniformly at random, so that no learner depends on the order of a table's rows.
"""

import numpy as np

from deferkit.finite.hypotheses import HypothesisClass
from deferkit.finite.population import Answered, Labelled
from deferkit.finite.systems import Pair, Systems

# Sums of the same probabilities in another order differ by rounding, and must still tie.
TOLERANCE = 1e-12


def least(losses: np.ndarray, axis: int | None = None) -> np.ndarray:
    """A mask of the minimisers."""
    return losses <= losses.min(axis=axis, keepdims=True) + TOLERANCE


def random_member(mask: np.ndarray, random: np.random.Generator) -> int:
    """The flat position of one of a mask's true cells."""
    (positions,) = mask.ravel().nonzero()
    return int(positions[int(random.random() * len(positions))])


def erm(hypotheses: HypothesisClass, cases: Labelled, random: np.random.Generator) -> int:
    """The row of a hypothesis that errs least."""
    losses = hypotheses.mistakes(cases.columns, cases.labels) @ cases.weights
    return random_member(least(losses), random)


def joint_erm(systems: Systems, answered: Answered, random: np.random.Generator) -> Pair:
    best = random_member(least(systems.losses(answered)), random)
    return Pair(*divmod(best, len(systems.rejectors)))


def staged_erm(
    systems: Systems, labelled: Labelled, answered: Answered, random: np.random.Generator
) -> Pair:
    """The best classifier on the labelled cases, then its best rejector on the answered ones."""
    return add_rejector(systems, erm(systems.classifiers, labelled, random), answered, random)


def add_rejector(
    systems: Systems, classifier: int, answered: Answered, random: np.random.Generator
) -> Pair:
    """The second stage of staged learning (eq. 5)."""
    classifier_wrong = systems.classifiers.table[classifier, answered.columns] != answered.labels
    # What deferring each case adds to the classifier's own loss, which all rejectors share.
    added = answered.expert_wrong.astype(float) - classifier_wrong
    return Pair(classifier, random_member(least(systems.deferred_losses(answered, added)), random))


class BestClassifiers:
    """For each rejector, the classifiers that err least on the labelled cases that it keeps.

    That does not depend on the expert, so active learners find it once and then search over
    rejectors alone.
    """

    def __init__(self, systems: Systems, labelled: Labelled) -> None:
        kept_losses = systems.kept_losses(labelled)
        self.losses = kept_losses.min(axis=0)
        self._best = least(kept_losses, axis=0)
        self._counts = self._best.sum(axis=0)

    def random_pair(self, rejectors: np.ndarray, random: np.random.Generator) -> Pair:
        """Uniform over the pairs of a rejector in this mask and one of its best classifiers."""
        cumulative = (self._counts * rejectors).cumsum()
        rejector = int(cumulative.searchsorted(random.random() * cumulative[-1], side="right"))
        return Pair(random_member(self._best[:, rejector], random), rejector)
