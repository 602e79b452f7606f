"""`model=logistic`, `boosting` and `auto`: scikit-learn's models, cross-fitted."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import nn

from deferkit.classifiers.cross_fitting import folds_of, held_out_logits
from deferkit.classifiers.front import Front
from deferkit.core.errors import TrainingError, require
from deferkit.core.task import Task
from deferkit.formulas.front import LEAST_LOG_PROBABILITY
from deferkit.networks import Given
from deferkit.networks.inference import in_chunks

_SETTINGS = {"logistic": ("inverse_penalty",), "boosting": ("rounds", "leaves", "shrinkage")}
_BOOSTED_FEATURES = 256
_SPARSE_SHARE = 0.1
_CASES_FOR_EARLY_STOPPING = 10_000
# `auto` leaves boosting out above this, since it grows a tree for each class in each round.
_MOST_BOOSTED_CLASSES = 30
# A model whose first fold is worse by this many standard errors is not fitted to the others.
_CLEARLY_WORSE = 4.0


class CrossFit(NamedTuple):
    front: Front
    inputs: np.ndarray  # the pool's features, followed by out-of-fold log-probabilities
    name: str


@dataclass(frozen=True, kw_only=True)
class CrossFitted(Given):
    """Fitted before any stage, and then treated as given.

    Args:
        inverse_penalty: Of logistic regression: scikit-learn's `C`.
        rounds: The most rounds of boosting.
        leaves: The most leaves of a tree.
        shrinkage: Boosting's learning rate.
    """

    inverse_penalty: float = 1.0
    rounds: int = 100
    leaves: int = 31
    shrinkage: float = 0.1

    kinds: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        for kind, names in _SETTINGS.items():
            for name in names if kind not in self.kinds else ():
                require(
                    getattr(self, name) == getattr(CrossFitted, name),
                    f"model.{name} is a setting of {kind}, which this model does not use.",
                )
        require(
            min(self.inverse_penalty, self.rounds, self.leaves - 1, self.shrinkage) > 0,
            "model.inverse_penalty, rounds and shrinkage must be above 0, and leaves above 1.",
        )

    def body(self, task: Task) -> tuple[nn.Module, int]:
        require(
            not task.given_logits,
            "The data holds an existing model's output, so no other is fitted. Use model=given.",
        )
        return nn.Identity(), len(task.classes)

    def cross_fit(
        self, task: Task, inputs: np.ndarray, labels: np.ndarray, groups: Any, seed: int
    ) -> CrossFit:
        """The front is fitted to all of these cases."""
        classes = len(task.classes)
        scaling = (np.mean(task.mean), np.mean(task.std)) if task.mean else (0.0, 1.0)
        centre, scale = np.float32(scaling[0]), np.float32(scaling[1])
        features = inputs.reshape(len(inputs), -1).astype(np.float32, copy=False)
        features = (features - centre) / scale if task.mean else features
        fits = {
            kind: partial(getattr(self, f"_{kind}"), features, labels, seed)
            for kind in self.kinds
            if kind == self.kinds[0] or classes <= _MOST_BOOSTED_CLASSES
        }
        logits = _out_of_fold(fits, features, labels, folds_of(labels, groups, seed), classes)
        if len(logits) > 1:
            logits[" and ".join(logits)] = _mean_of(list(logits.values()))
        name = min(logits, key=lambda kind: _losses(logits[kind], labels).mean())
        models = [fits[kind](np.arange(len(labels))) for kind in name.split(" and ")]
        front = _front_of(models, task, (float(centre), float(scale)))
        _check(front, models, inputs[:100], features[:100])
        return CrossFit(front, np.column_stack([features, logits[name]]), name)

    def _logistic(self, features: np.ndarray, labels: np.ndarray, seed: int, rows: Any) -> "_Fit":
        from scipy.sparse import csr_array
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        known = features[rows]
        model = LogisticRegression(C=self.inverse_penalty, max_iter=300)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(csr_array(known) if _is_sparse(known) else known, labels[rows])
        return _Fit(model, np.arange(features.shape[1]))

    def _boosting(self, features: np.ndarray, labels: np.ndarray, seed: int, rows: Any) -> "_Fit":
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.feature_selection import f_classif

        known, labels, columns = features[rows], labels[rows], np.arange(features.shape[1])
        if len(columns) > _BOOSTED_FEATURES and _is_sparse(known):
            # Most words tell nothing, and each costs as much time as a full column.
            with warnings.catch_warnings(action="ignore"):
                telling = np.nan_to_num(f_classif(known, labels)[0])
            is_dense = np.count_nonzero(known, axis=0) > len(known) / 2
            columns = np.sort(np.lexsort((-telling, ~is_dense))[:_BOOSTED_FEATURES])
        rarest = np.unique(labels, return_counts=True)[1].min()
        model = HistGradientBoostingClassifier(
            learning_rate=self.shrinkage,
            max_iter=self.rounds,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=min(20, 1 + len(labels) // 20),
            # Without a penalty, a leaf of a rare class can take a step of any size.
            l2_regularization=0.1,
            early_stopping=bool(len(labels) > _CASES_FOR_EARLY_STOPPING and rarest >= 10),
            random_state=seed % 2**32,
        )
        return _Fit(model.fit(known[:, columns], labels), columns)


@dataclass(frozen=True, kw_only=True)
class Logistic(CrossFitted):
    """scikit-learn's logistic regression, with out-of-fold probabilities for the router.

    Example:
        >>> Logistic(inverse_penalty=0.1).kinds
        ('logistic',)
    """

    kinds: ClassVar[tuple[str, ...]] = ("logistic",)


@dataclass(frozen=True, kw_only=True)
class Boosting(CrossFitted):
    """scikit-learn's histogram gradient boosting, with out-of-fold probabilities for the router.

    Example:
        >>> Boosting(rounds=300).kinds
        ('boosting',)
    """

    kinds: ClassVar[tuple[str, ...]] = ("boosting",)


@dataclass(frozen=True, kw_only=True)
class Auto(CrossFitted):
    """Logistic regression, boosting or the mean of their logits, as cross-validation finds best.

    Example:
        >>> from deferkit import Deferrer
        >>> X = np.random.default_rng(0).normal(size=(400, 2))
        >>> y = X[:, 0] * X[:, 1] > 0
        >>> Deferrer(model=Auto()).fit(X, y, expert=y).policy_.choices["model"]
        'boosting'
    """

    kinds: ClassVar[tuple[str, ...]] = ("logistic", "boosting")


class _Fit(NamedTuple):
    model: Any
    columns: np.ndarray

    def chances(self, features: np.ndarray) -> np.ndarray:
        return self.model.predict_proba(features[:, self.columns])


def _out_of_fold(
    fits: Mapping[str, Callable[[np.ndarray], _Fit]],
    features: np.ndarray,
    labels: np.ndarray,
    folds: list[np.ndarray],
    classes: int,
) -> dict[str, np.ndarray]:
    logits = {kind: np.empty((len(labels), classes), dtype=np.float32) for kind in fits}
    for fold in folds:
        for kind, found in logits.items():
            found[fold] = held_out_logits(
                fits[kind], lambda fit, rows: fit.chances(features[rows]), labels, fold, classes
            )
        if fold is folds[0]:
            losses = {kind: _losses(found[fold], labels[fold]) for kind, found in logits.items()}
            least = min(losses.values(), key=np.mean)
            for kind, gap in ((kind, loss - least) for kind, loss in losses.items()):
                if gap.mean() > _CLEARLY_WORSE * gap.std() / np.sqrt(len(gap)):
                    del logits[kind]
    return logits


def _losses(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each case's error plus its Brier score, which is less noisy than the error alone."""
    chances = np.exp(logits.astype(float))
    brier = 1 - 2 * chances[np.arange(len(labels)), labels] + np.square(chances).sum(axis=1)
    return (logits.argmax(axis=1) != labels) + brier


def _mean_of(logits: list[np.ndarray]) -> np.ndarray:
    from scipy.special import log_softmax

    return np.maximum(log_softmax(np.mean(logits, axis=0), axis=1), LEAST_LOG_PROBABILITY)


def _is_sparse(features: np.ndarray) -> bool:
    return bool(np.count_nonzero(features) < _SPARSE_SHARE * features.size)


def _front_of(fits: list[_Fit], task: Task, scaling: tuple[float, float]) -> Front:
    classes, seen = len(task.classes), fits[0].model.classes_
    # With two classes, scikit-learn keeps the second one's logit alone.
    outputs = np.eye(classes)[seen[1:] if len(seen) == 2 else seen] / len(fits)
    weight = np.zeros((int(np.prod(task.input_shape)), classes))
    bias, trees = np.where(np.isin(range(classes), seen), 0.0, -1e4), []
    for model, columns in fits:
        if hasattr(model, "coef_"):
            weight += model.coef_.T @ outputs
            bias += model.intercept_ @ outputs
            continue
        bias += model._baseline_prediction.ravel() @ outputs
        for predictors in model._predictors:
            for predictor, shares in zip(predictors, outputs, strict=True):
                nodes = predictor.nodes.copy()
                nodes["feature_idx"] = columns[nodes["feature_idx"]]
                trees.append((nodes, shares))
    return Front.of(task.input_shape, scaling, weight, bias, trees)


def _check(front: Front, fits: list[_Fit], inputs: np.ndarray, features: np.ndarray) -> None:
    """The trees are read from attributes that scikit-learn does not promise to keep."""
    found = in_chunks(lambda x: [front(x)], front, inputs)[0][:, features.shape[1] :]
    with np.errstate(divide="ignore"):
        logits = [np.log(fit.chances(features.astype(float))) for fit in fits]
    expected = np.exp(_mean_of([np.maximum(each, -700) for each in logits]))
    # A probability that was rounded to 0 or 1 leaves the mean of two logits unknown.
    gaps = np.abs(np.exp(found[:, fits[0].model.classes_]) - expected).max(axis=1)
    if np.median(gaps) > 1e-3:
        raise TrainingError(
            "This version of scikit-learn stores its models in a way that deferkit cannot read. "
            "Install the version in deferkit's constraints.txt."
        )
