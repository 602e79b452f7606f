"""`model=logistic`, `boosting` and `auto`: scikit-learn's models, cross-fitted."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax

from deferkit.classifiers.base import Fitted, Outputs, TabularModel, case_losses, out_of_fold
from deferkit.classifiers.compiled import CompiledClassifier, FittedEstimator
from deferkit.core.cases import Cases
from deferkit.core.errors import TrainingError, require
from deferkit.core.task import Task
from deferkit.formulas.trees import LEAST_LOG_PROBABILITY, logits_of

_SETTINGS = {"logistic": ("C",), "boosting": ("max_iter", "leaves", "learning_rate")}
_BOOSTED_FEATURES = 256
_SPARSE_FRACTION = 0.1
_CASES_FOR_EARLY_STOPPING = 10_000
_CASES_CHECKED = 200
# `auto` leaves boosting out above this, since it grows a tree for each class in each round.
_MOST_BOOSTED_CLASSES = 30


@dataclass(frozen=True, kw_only=True)
class CrossFitted(TabularModel):
    """One or two of scikit-learn's models. Its settings have scikit-learn's names.

    Args:
        C: The inverse of logistic regression's penalty.
        max_iter: The most rounds of boosting.
        leaves: The most leaves of a tree.
        learning_rate: Of boosting.
    """

    C: float = 1.0
    max_iter: int = 100
    leaves: int = 31
    learning_rate: float = 0.1

    kinds: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        for kind, names in _SETTINGS.items():
            for name in names if kind not in self.kinds else ():
                require(
                    getattr(self, name) == getattr(CrossFitted, name),
                    f"model.{name} is a setting of {kind}, which this model does not use.",
                )
        require(
            min(self.C, self.max_iter, self.leaves - 1, self.learning_rate) > 0,
            "model.C, max_iter and learning_rate must be above 0, and leaves above 1.",
        )

    def check(self, task: Task) -> None:
        require(
            not task.given_logits,
            "The data holds an existing model's output, so no other is fitted. Use model=given.",
        )

    def cross_predict(self, cases: Cases, task: Task, seed: int) -> tuple[Fitted, Outputs]:
        require(np.ptp(cases.labels), "Every training case has the same label. Add other cases.")
        classes, weights = len(task.classes), task.training_weights(cases)
        scaling = np.array([np.mean(task.mean), np.mean(task.std)] if task.mean else [0, 1], "f")
        features = np.asarray(cases.inputs, np.float32).reshape(len(cases), -1)
        features = (features - scaling[0]) / scaling[1] if task.mean else features

        def fitted(kind: str, rows: np.ndarray) -> FittedEstimator:
            fit = self._logistic if kind == "logistic" else partial(self._boosting, seed)
            own = None if weights is None else weights[rows]
            return fit(features[rows], cases.labels[rows], own)

        def held_out(kind: str, rows: np.ndarray, new: np.ndarray) -> np.ndarray:
            fit = fitted(kind, rows)
            return logits_of(_predicted(fit, features[new]), fit.model.classes_, classes)

        kinds = self.kinds if classes <= _MOST_BOOSTED_CLASSES else self.kinds[:1]
        logits = out_of_fold({k: partial(held_out, k) for k in kinds}, cases, classes, seed)
        if len(logits) > 1:
            mean = log_softmax(np.mean(list(logits.values()), axis=0), axis=1)
            logits[" and ".join(logits)] = np.maximum(mean, LEAST_LOG_PROBABILITY)
        name = min(logits, key=lambda kind: case_losses(logits[kind], cases.labels).mean())
        fits = [fitted(kind, np.arange(len(cases))) for kind in name.split(" and ")]
        classifier = _compiled(fits, task, scaling, np.asarray(cases.inputs[:_CASES_CHECKED]))
        return Fitted(classifier, name), Outputs(logits[name], logits[name], features)

    def _logistic(self, features: np.ndarray, labels: np.ndarray, weights: Any) -> FittedEstimator:
        from scipy.sparse import csr_array
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(C=self.C, max_iter=300)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(csr_array(features) if _is_sparse(features) else features, labels, weights)
        return FittedEstimator(model, np.arange(features.shape[1]))

    def _boosting(
        self, seed: int, features: np.ndarray, labels: np.ndarray, weights: Any
    ) -> FittedEstimator:
        from sklearn.ensemble import HistGradientBoostingClassifier

        columns = np.arange(features.shape[1])
        if len(columns) > _BOOSTED_FEATURES and _is_sparse(features):
            from sklearn.feature_selection import f_classif

            # Most words tell nothing, and each costs as much time as a full column.
            with warnings.catch_warnings(action="ignore"):
                telling = np.nan_to_num(f_classif(features, labels)[0])
            is_dense = np.count_nonzero(features, axis=0) > len(features) / 2
            columns = np.sort(np.lexsort((-telling, ~is_dense))[:_BOOSTED_FEATURES])
        rarest = np.unique(labels, return_counts=True)[1].min()
        model = HistGradientBoostingClassifier(
            learning_rate=self.learning_rate,
            max_iter=self.max_iter,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=min(20, 1 + len(labels) // 20),
            # Without a penalty, a leaf of a rare class can take a step of any size.
            l2_regularization=0.1,
            early_stopping=bool(len(labels) > _CASES_FOR_EARLY_STOPPING and rarest >= 10),
            random_state=seed % 2**32,
        )
        return FittedEstimator(model.fit(features[:, columns], labels, weights), columns)


@dataclass(frozen=True, kw_only=True)
class Logistic(CrossFitted):
    """scikit-learn's logistic regression, with out-of-fold probabilities for the router."""

    kinds: ClassVar[tuple[str, ...]] = ("logistic",)


@dataclass(frozen=True, kw_only=True)
class Boosting(CrossFitted):
    """scikit-learn's histogram gradient boosting, with out-of-fold probabilities for the router."""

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


def _predicted(fit: FittedEstimator, features: np.ndarray) -> np.ndarray:
    return fit.model.predict_proba(features[:, fit.columns])


def _is_sparse(features: np.ndarray) -> bool:
    return bool(np.count_nonzero(features) < _SPARSE_FRACTION * features.size)


def _compiled(
    fits: list[FittedEstimator], task: Task, scaling: Any, inputs: np.ndarray
) -> CompiledClassifier:
    """Refuses unless each estimator, compiled alone, gives its own probabilities on the inputs."""
    try:
        for fit in fits:
            logits, _, features = CompiledClassifier.compile([fit], task, scaling).outputs(inputs)
            expected = _predicted(fit, features.astype(float))
            if not np.allclose(np.exp(logits[:, fit.model.classes_]), expected, atol=0.01):
                raise ValueError("The probabilities differ.")
        return CompiledClassifier.compile(fits, task, scaling)
    except (AttributeError, LookupError, ValueError) as error:
        raise TrainingError(
            "This version of scikit-learn stores its models in a way that deferkit cannot read. "
            "Install the version in deferkit's constraints.txt."
        ) from error
