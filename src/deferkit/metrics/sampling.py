"""Which cases an expert was asked about: a random sample, or propensity strata."""

import math
import warnings

import numpy as np
from scipy import stats

from deferkit.metrics.estimates import FEWEST_ANSWERS

# The probability that a random sample is taken for a selected one is about twice this.
_FALSE_ALARM = 0.005
# As many independent tries as the cuts of one trait amount to.
_TRIES_FOR_A_TRAIT = 15
_MOST_KINDS = 24
_CASES_FITTED = 20_000
_FOLDS = 3


def kinds_of(answered: np.ndarray, deferred: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Each case's propensity stratum. All are 0 for a random sample.

    Kept and deferred cases may be sampled at different rates by design. Within each, a small tree
    splits on `traits` for as long as the answers differ by more than chance explains.
    """
    kinds = np.zeros(len(answered), dtype=int)
    if answered.all() or answered.sum() < FEWEST_ANSWERS:
        return kinds
    for side in (deferred, ~deferred):
        if side.any():
            kinds[side] = kinds.max() + 1 + _leaves(answered[side], traits[side])
    counts = stats.contingency.crosstab(deferred, answered).count
    is_split = len(np.unique(kinds)) > len(counts)
    by_route = len(counts) > 1 and stats.fisher_exact(counts).pvalue < _FALSE_ALARM
    return kinds * (is_split or by_route)


def _leaves(answered: np.ndarray, traits: np.ndarray) -> np.ndarray:
    from sklearn.tree import DecisionTreeClassifier

    rows = slice(None, None, math.ceil(len(answered) / _CASES_FITTED))
    if min(answered[rows].sum(), (~answered[rows]).sum()) < _FOLDS:
        return np.zeros(len(answered), dtype=int)
    traits = np.column_stack([traits, _propensity(answered, traits)])
    least = stats.chi2.isf(_FALSE_ALARM / 2 / (_TRIES_FOR_A_TRAIT * traits.shape[1]), 1)
    tree = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=_FOLDS,
        max_leaf_nodes=_MOST_KINDS,
        # The likelihood-ratio statistic of a split, in the tree's own unit.
        min_impurity_decrease=least / (2 * math.log(2) * len(answered[rows])),
        random_state=0,
    )
    return tree.fit(traits[rows], answered[rows]).apply(traits)


def _propensity(answered: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """Out-of-fold log odds of an answer, for a choice that rests on many traits at once."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import StandardScaler

    # By content, so that the folds depend on no file's order of rows.
    order = np.lexsort(traits.T)
    order = order[np.random.default_rng(0).permutation(len(order))]
    scaled = StandardScaler().fit_transform(traits[order]).clip(-4, 4)
    with warnings.catch_warnings(action="ignore"):
        odds = cross_val_predict(
            LogisticRegression(C=0.3),
            scaled,
            answered[order],
            cv=_FOLDS,
            method="decision_function",
        )
    return odds[np.argsort(order)]
