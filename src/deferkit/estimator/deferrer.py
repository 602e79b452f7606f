"""A classifier and its rejector behind scikit-learn's interface."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from deferkit.core.cases import KEPT, Cases
from deferkit.core.errors import require
from deferkit.core.records import newest_run
from deferkit.data.splitting import numbered_ids
from deferkit.estimator import inputs, own_estimator, parameters
from deferkit.estimator.problem import classes_for, problem_of
from deferkit.estimator.questions import next_questions
from deferkit.losses import DeferralLoss
from deferkit.methods import Method, build_policy
from deferkit.networks import Architecture
from deferkit.policy.evaluation import Evaluation
from deferkit.policy.routing import COLUMNS, DECISION, policy_at, routed
from deferkit.policy.watching import Watch
from deferkit.preprocessing.own_model import OwnModel
from deferkit.preprocessing.restoring import restore, table_of
from deferkit.report.verdicts import bound_text


class Deferrer(ClassifierMixin, BaseEstimator):
    """Learns to classify, and when to hand a case to an expert instead.

    `X` is a data frame, an array of features, or an array of images (N, C, H, W). `expert` holds
    an answer for each case, or a column of them for each expert, with None or NaN where nobody
    was asked. The parts take a name, as on the command line, or an object such as `MLP(width=8)`,
    and their fields are parameters too, such as `model__width`.

    Args:
        method: The stages to train.
        model: The classifier: a name such as `auto`, an architecture, an `nn.Module` or any
            scikit-learn estimator. A copy is trained, but a fitted estimator is used as it is. An
            estimator gets X as it was given, which may then be sparse or a list of texts.
        rejector: The rejector's, for a method that has one.
        loss: The deferral loss, for a method that has one.
        alpha: The loss's α, or `auto` to choose it on validation.
        epochs: Passes over the training cases, or `auto`.
        batch_size: Cases in a step, or `auto`.
        learning_rate: The optimizer's, before any schedule, or `auto`.
        weight_decay: The optimizer's.
        warmup: The share of each stage's steps over which the rate rises.
        augment: Whether to mirror and shift training images.
        optimizer: `adamw`, `sgd`, or what makes one from the parameters, such as a `partial`.
        scheduler: `cosine`, `constant`, `step`, `plateau`, or what makes one from the optimizer.
        callbacks: A list of Lightning callbacks for every stage.
        logger: A Lightning logger.
        trainer: A dict of further arguments for Lightning's Trainer, such as `precision`.
        defer_cost: The fee for a deferral, or one for each expert.
        cost_matrix: By label and decision, what a decision costs.
        post_hoc_fee: Whether to apply the costs after training even if the loss could take them.
        tune_threshold: Whether to tune the threshold on validation. None leaves it to the method.
        max_defer: The largest share of one call's cases that may be deferred.
        capacity: The same for each expert.
        max_error: A bound on the error among the cases that the model keeps. The validation cases
            are then used only to test it.
        max_error_confidence: The least chance that the bound holds.
        combine: Whether `decide` weighs the answer against the model, and cases are deferred by
            the value of asking.
        impute_answers: Whether to fill in missing answers from the label-aware model first.
        baselines: Whether to train the ordinary classifier that `evaluate` judges against.
        validation_share: The share of the cases that `fit` holds out for its choices.
        device: `auto`, `cpu` or `gpu`.
        random_state: The seed.

    Example:
        >>> X = np.random.default_rng(0).normal(size=(200, 2))
        >>> y = X[:, 0] > 0
        >>> expert = np.where(X[:, 1] > 0, y, None)  # asked about half of the cases
        >>> router = Deferrer(epochs=5, max_defer=0.1).fit(X, y, expert)
        >>> int(router.should_defer(X).sum())
        20
    """

    def __init__(
        self,
        method: str | Method = "label_aware",
        *,
        model: str | Architecture | nn.Module | BaseEstimator = "mlp",
        rejector: str | Architecture | nn.Module = "mlp",
        loss: str | DeferralLoss = "cross_entropy",
        alpha: float | str = "auto",
        epochs: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float | str = "auto",
        weight_decay: float = 0.01,
        warmup: float = 0.0,
        augment: bool = False,
        optimizer: Any = "adamw",
        scheduler: Any = "cosine",
        callbacks: Any = None,
        logger: Any = None,
        trainer: dict[str, Any] | None = None,
        defer_cost: Any = 0.0,
        cost_matrix: Any = None,
        post_hoc_fee: bool = False,
        tune_threshold: bool | None = None,
        max_defer: float | None = None,
        capacity: Any = None,
        max_error: float | None = None,
        max_error_confidence: float = 0.95,
        combine: bool = False,
        impute_answers: bool = False,
        baselines: bool = True,
        validation_share: float = 0.2,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.method = method
        self.model = model
        self.rejector = rejector
        self.loss = loss
        self.alpha = alpha
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.warmup = warmup
        self.augment = augment
        self.optimizer = optimizer
        self.scheduler = scheduler
        self.callbacks = callbacks
        self.logger = logger
        self.trainer = trainer
        self.defer_cost = defer_cost
        self.cost_matrix = cost_matrix
        self.post_hoc_fee = post_hoc_fee
        self.tune_threshold = tune_threshold
        self.max_defer = max_defer
        self.capacity = capacity
        self.max_error = max_error
        self.max_error_confidence = max_error_confidence
        self.combine = combine
        self.impute_answers = impute_answers
        self.baselines = baselines
        self.validation_share = validation_share
        self.device = device
        self.random_state = random_state

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = super().get_params(deep=False)
        return own | parameters.nested(own) if deep else own

    def set_params(self, **params: Any) -> Self:
        return super().set_params(**parameters.unnested(self.get_params(deep=False), params))

    def fit(self, X: Any, y: Any, expert: Any = None) -> Self:
        """Without `expert`, as in many meta-estimators, it is a classifier that never defers."""
        X, given = inputs.as_pandas(X), self.get_params(deep=False)
        if expert is None:
            warnings.warn(
                "Without the expert's answers, as in fit(X, y, expert), no case is deferred. With "
                "none yet, suggest_queries tells which cases to ask about.",
                stacklevel=2,
            )
            given |= {"method": "label_aware", "max_defer": 0, "max_error": None, "combine": False}
        dataset, answers, _, recipe = problem_of(
            X, y, expert, self.model, self.validation_share, parameters.recipe_of(given)
        )
        require(
            expert is None or len(answers.held),
            "expert holds no answer. Start with suggest_queries.",
        )
        policy = build_policy(
            dataset, answers, recipe, parameters.fitter_of(recipe, self.logger)
        ).policy.cpu()
        state, columns = dataset.preprocessing, None
        if state is not None and state["kind"] == "table":
            columns = list(inputs.as_sheet(X).names)
        elif state is not None and state["form"] in ("frame", "array"):
            columns = list(state["types"])
        policy.extras |= {
            "estimator": {
                "parameters": parameters.storable(self.get_params(deep=False)),
                "classes": classes_for(self.model, y).tolist(),
                "columns": columns,
                "has_names": inputs.has_names(X),
            },
        }
        self.policy_ = policy
        if (bound := policy.extras.get("error_bound")) and not bound["supported"]:
            warnings.warn(bound_text(bound), stacklevel=2)
        return self._describe_fit()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "policy_")

    def predict(self, X: Any) -> np.ndarray:
        """The classifier's label for every case, deferred or not."""
        cases = self._fitted_inputs(X)
        return self.classes_[self.policy_.verdicts(cases).prediction]

    def predict_proba(self, X: Any) -> np.ndarray:
        cases = self._fitted_inputs(X)
        return self.policy_.probabilities(cases)

    def should_defer(self, X: Any) -> np.ndarray:
        """`max_defer` and `capacity` apply to the cases of one call."""
        cases = self._fitted_inputs(X)
        if not len(cases):
            return np.zeros(0, dtype=bool)
        return self.policy_.rule.route(self.policy_.verdicts(cases).gain) != KEPT

    def route(self, X: Any) -> pd.DataFrame:
        """The columns of `deferkit predict`, with a data frame's own index in place of `id`."""
        cases = self._fitted_inputs(X)
        parts = list(routed(self.policy_, [(np.arange(len(cases)), cases)]))
        frame = pd.DataFrame(parts[0] if parts else None, columns=COLUMNS).drop(columns="id")
        labels = dict(zip(self.policy_.task.classes, self.classes_, strict=True))
        frame["prediction"] = frame["prediction"].map(labels)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def decide(self, X: Any, answers: Any) -> np.ndarray:
        """The team's final labels. Where `answers` has None or NaN, the model's prediction stands.

        A team's answers are one column, from whoever got each case, or a column for each member.
        """
        cases, classes = self._fitted_inputs(X), self.policy_.task.classes
        given = inputs.as_answers(self._by_name(answers), classes, len(cases))
        parts = routed(self.policy_, [(np.arange(len(cases)), cases, given)])
        return self.classes_[[classes.index(name) for part in parts for name in part[DECISION]]]

    def transform_inputs(self, X: Any) -> np.ndarray:
        """The float32 inputs that an exported program takes for these cases."""
        return self._fitted_inputs(X).astype(np.float32)

    def shifts(self, X: Any) -> list[str]:
        """The warnings of `deferkit predict`: how these cases are unlike the training cases."""
        cases, watch = self._fitted_inputs(X := inputs.as_pandas(X)), Watch(self.policy_)
        stored = self.policy_.extras.get("estimator", {})
        if watch.reads_columns:
            watch.see_rows(inputs.as_sheet(X, stored.get("columns"), stored.get("has_names", True)))
        watch.see_gains(self.policy_.verdicts(cases).gain)
        return watch.warnings()

    def evaluate(self, X: Any, y: Any, expert: Any, groups: Any = None) -> dict[str, Any]:
        """A record's test figures, for held-out cases. Cases of one group are not independent."""
        cases = self._fitted_inputs(X)
        task = self.policy_.task
        answers = inputs.as_answers(self._by_name(expert), task.classes, len(cases))
        require(
            len(cases) and answers.shape[1] == len(task.experts),
            f"evaluate needs cases, with a column of answers for: {', '.join(task.experts)}.",
        )
        require(groups is None or len(groups) == len(cases), "groups needs a value for each case.")
        labels = inputs.as_labels(y, task.classes, len(cases))
        numbers = None if groups is None else pd.factorize(pd.Series(groups))[0]
        held_out = Cases(numbered_ids(len(cases)), cases, labels, numbers)
        evaluation = Evaluation.of(self.policy_, held_out, answers)
        return {**evaluation.scores(), **evaluation.details()}

    def suggest_queries(
        self, X: Any, y: Any, expert: Any = None, n: int = 20, *, return_experts: bool = False
    ) -> Any:
        """The positions of the `n` rows to ask about next, and on request whom to ask.

        It trains its own classifier on X and y, so it needs no fit and changes none.
        """
        # Only the classifier is trained, so no method needs any answers.
        recipe = parameters.recipe_of(self.get_params(deep=False) | {"method": "label_aware"})
        dataset, answers, positions, recipe = problem_of(
            inputs.as_pandas(X), y, expert, self.model, self.validation_share, recipe
        )
        rows, names = next_questions(dataset, answers, recipe, n)
        return (positions[rows], names) if return_experts else positions[rows]

    def save(self, path: str | PathLike[str]) -> None:
        """One file of tensors and plain values, which `deferkit predict` also accepts."""
        check_is_fitted(self)
        self.policy_.save(Path(path))

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, trusted: Collection[str] = (), **modules: nn.Module
    ) -> Self:
        """From a file that `save` wrote, a finished run's folder, or an `output_dir`.

        If `model` or `rejector` was an `nn.Module`, give one with the same layers under that name.
        `trusted` are the full names of your own classes and functions in a stored estimator.
        """
        run = newest_run(Path(path))
        policy = policy_at(run, trusted=trusted, **modules)
        router = cls(**parameters.of_policy(policy, run, cls().get_params(deep=False)))
        router.set_params(**modules).policy_ = policy
        return router._describe_fit()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(
            tags.input_tags, allow_nan=True, categorical=True, string=True, sparse=True
        )
        return tags

    def _describe_fit(self) -> Self:
        stored = self.policy_.extras.get("estimator", {})
        self.classes_ = np.array(stored.get("classes", self.policy_.task.classes))
        state = self.policy_.extras.get("preprocessing")
        # Restoring it at every call would take longer than judging a case.
        self._restored = state, table_of(state)
        if hasattr(self, "feature_names_in_"):
            delattr(self, "feature_names_in_")
        if stored.get("columns"):
            self.n_features_in_ = len(stored["columns"])
        if stored.get("has_names"):
            self.feature_names_in_ = np.array(stored["columns"], dtype=object)
        return self

    def _fitted_inputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        extras, shape = self.policy_.extras, self.policy_.task.input_shape
        state, X = extras.get("preprocessing"), inputs.as_pandas(X)
        if state is not None and state["kind"] == "estimator":
            return own_estimator.features_of(OwnModel.from_state(state), X)
        if state is None or inputs.is_images(X):
            require(np.shape(X)[1:] == shape, f"Each case must have the shape {shape}.")
            return inputs.as_images(X)
        stored = extras.get("estimator", {})
        sheet = inputs.as_sheet(X, stored.get("columns"), stored.get("has_names", True))
        known, table = getattr(self, "_restored", (None, None))
        return (table if table and known is state else restore(state)).transform(sheet)

    def _by_name(self, answers: Any) -> Any:
        experts, answers = list(self.policy_.task.experts), inputs.as_pandas(answers)
        is_named = inputs.has_names(answers) and set(experts) <= set(answers.columns)
        return answers[experts] if is_named else answers
