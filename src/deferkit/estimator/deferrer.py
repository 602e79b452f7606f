"""A classifier and its rejector behind scikit-learn's interface."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import nn

from deferkit.active import QueryStrategy
from deferkit.classifiers.base import TabularModel
from deferkit.core.cases import KEPT
from deferkit.core.errors import require
from deferkit.core.run_folder import newest_run
from deferkit.estimator import inputs, parameters
from deferkit.estimator.fitted_policy import fitted_policy
from deferkit.estimator.new_cases import answers_for, cases_for, sheet_for
from deferkit.estimator.paid_answers import PaidAnswers
from deferkit.estimator.suggestions import suggested_queries
from deferkit.losses import DeferralLoss
from deferkit.methods import Method
from deferkit.networks import Architecture
from deferkit.policy.deployment import deployed
from deferkit.policy.drift import DriftMonitor
from deferkit.policy.evaluation import Evaluation
from deferkit.policy.fitted_cases import left_out, seen_by_inputs
from deferkit.policy.policy import Policy
from deferkit.policy.routing import AUDIT_COLUMNS, COLUMNS, DECISION, routed, with_limits
from deferkit.runs.agreement import check_agreement


# scikit-learn reads the parameters from the `__init__` that this makes.
@dataclass(eq=False, repr=False)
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
        probabilities: In place of `model`, the columns of X that hold an existing model's
            probability of each class.
        prediction: Or the column that holds only its answer.
        confidence: The column of its score for that answer.
        pending: The labels that mean "not known yet". None stands for `pending` and the like.
        rejector: The rejector's, for a method that has one.
        loss: The deferral loss, for a method that has one.
        alpha: The loss's α, or `auto` to choose it on validation.
        epochs: Passes over the training cases, or `auto`.
        batch_size: Cases in a step, or `auto`.
        learning_rate: The optimizer's, before any schedule, or `auto`.
        weight_decay: The optimizer's.
        warmup: The fraction of each stage's steps over which the rate rises.
        augment: Whether to mirror and shift training images.
        optimizer: `adamw`, `sgd`, or what makes one from the parameters, such as a `partial`.
        scheduler: `cosine`, `constant`, `step`, `plateau`, or what makes one from the optimizer.
        callbacks: A list of Lightning callbacks for every stage.
        logger: A Lightning logger.
        trainer: A dict of further arguments for Lightning's Trainer, such as `precision`.
        defer_cost: The cost of a deferral, or one for each expert.
        cost_matrix: By label and decision, what a decision costs.
        post_hoc_fee: Whether to apply the costs after training even if the loss could take them.
        tune_threshold: Whether to tune the threshold on validation. None leaves it to the method.
        max_defer: The largest fraction of one call's cases that may be deferred.
        capacity: The same for each expert.
        defer_rate: The fraction to defer on average, whatever the size of a call. Like the two
            above, it can be set after fitting.
        use: What predicts and routes: `router`, `threshold`, `corrected_threshold`,
            `corrected_model` or `model`. None follows the verdict of a run that was loaded, and is
            otherwise the router. It can be set after fitting too.
        max_error: A bound on the error among the cases that the model keeps. The validation cases
            are then used only to test it.
        max_error_confidence: The least probability that the bound holds.
        agreement: With no labels, as in `fit(X, None, expert)`: the least fraction of all cases on
            which to agree with the expert. `certificate_` then says what came of it.
        agreement_confidence: The least probability that the system does so.
        classes: With `agreement`, the possible answers. By default they are found.
        label_budget: The most answers to ask for, or to look at.
        strategy: What chooses the questions for a function and in `suggest_queries`, such as
            `RandomQueries()` or `random`. None stands for `DoD()`.
        answers_file: Where a function's answers are stored as they arrive, for this fit and later
            ones. By default they go to a file under `.calls/`, from which a fit that broke off
            goes on.
        answer_file: Another spelling of `answers_file`.
        keep_answers: Whether the stored answers still stand, although the function was edited.
        combine: Whether `decide` weighs the answer against the model, and cases are deferred by
            the value of asking.
        impute_answers: Whether to fill in missing answers from the label-aware model first.
        baselines: Whether to train the ordinary classifier that `evaluate` judges against.
        validation_share: The fraction of the cases that `fit` holds out for its choices.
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

    method: str | Method = "label_aware"
    _: KW_ONLY
    model: str | Architecture | TabularModel | nn.Module | BaseEstimator = "mlp"
    probabilities: str | Sequence[str] | None = None
    prediction: str | None = None
    confidence: str | None = None
    pending: str | Sequence[str] | None = None
    rejector: str | Architecture | nn.Module = "mlp"
    loss: str | DeferralLoss = "cross_entropy"
    alpha: float | str = "auto"
    epochs: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    weight_decay: float = 0.01
    warmup: float = 0.0
    augment: bool = False
    optimizer: Any = "adamw"
    scheduler: Any = "cosine"
    callbacks: Any = None
    logger: Any = None
    trainer: dict[str, Any] | None = None
    defer_cost: Any = 0.0
    cost_matrix: Any = None
    post_hoc_fee: bool = False
    tune_threshold: bool | None = None
    max_defer: float | None = None
    capacity: Any = None
    defer_rate: float | None = None
    use: str | None = None
    max_error: float | None = None
    max_error_confidence: float = 0.95
    agreement: float | None = None
    agreement_confidence: float = 0.95
    classes: Sequence[Any] | None = None
    label_budget: int | None = None
    strategy: str | QueryStrategy | None = None
    answers_file: str | PathLike[str] | None = None
    answer_file: str | PathLike[str] | None = None
    keep_answers: bool = False
    combine: bool = False
    impute_answers: bool = False
    baselines: bool = True
    validation_share: float = 0.2
    device: str = "auto"
    random_state: int | None = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = super().get_params(deep=False)
        return own | parameters.nested(own) if deep else own

    def set_params(self, **params: Any) -> Self:
        return super().set_params(**parameters.unnested(self.get_params(deep=False), params))

    def fit(
        self, X: Any, y: Any, expert: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        """Without `expert`, as in many meta-estimators, it is a classifier that never defers.

        Cases with one value in `groups` are held out together. `sample_weight` multiplies the cost
        of each decision. Either may be a column of X, and new cases then bring their own weights.

        `expert` may be a function from an array of positions in X to an answer for each. Even if
        the fit fails, `answers_` then holds its answers by position, and `answers_file_` is where
        they are stored.
        """
        X, own = inputs.as_pandas(X), self.get_params(deep=False)
        paid = PaidAnswers(expert, X, own) if callable(expert) else None
        require(
            paid or not (self.answers_file or self.answer_file),
            "answers_file is for an expert that is a function.",
        )
        policy, defaults = None, Deferrer().get_params(deep=False)
        try:
            policy = fitted_policy(own, defaults, X, y, paid or expert, groups, sample_weight)
        finally:
            bought: tuple[Any, Path | None] = paid.close(policy) if paid else (None, None)
            self.answers_, self.answers_file_ = bought
        return self._fitted_with(policy)

    @property
    def policy_(self) -> Policy:
        """The fitted policy, whatever its verdict, under the limits as they are set now."""
        check_is_fitted(self)
        limits = parameters.limits_of(vars(self))
        if limits != self._limits:
            self._policy: Policy = with_limits(self._policy, **limits)
            self._limits: dict[str, Any] = limits
            stored = self._policy.metadata.estimator
            if stored:
                changed = {"parameters": stored["parameters"] | limits}
                self._policy.metadata.estimator = stored | changed
        self._policy.metadata.use = self.use
        return self._policy

    @property
    def certificate_(self) -> dict[str, Any] | None:
        """What came of `agreement`, as in a record."""
        return self.policy_.metadata.agreement

    def __sklearn_is_fitted__(self) -> bool:
        return "_policy" in vars(self)

    def predict(self, X: Any) -> np.ndarray:
        """The classifier's label for every case, deferred or not."""
        policy = self._router()
        prediction = policy.predict(cases_for(policy, X)).prediction
        return self.classes_[prediction]

    def predict_proba(self, X: Any) -> np.ndarray:
        policy = self._router()
        return policy.probabilities(cases_for(policy, X))

    def should_defer(self, X: Any, sample_weight: Any = None) -> np.ndarray:
        """`max_defer` and `capacity` apply to the cases of one call."""
        policy = self._router()
        cases = cases_for(policy, X, sample_weight)
        if not len(cases):
            return np.zeros(0, dtype=bool)
        return policy.rule.route(policy.predict(cases).gain) != KEPT

    def route(
        self, X: Any, sample_weight: Any = None, *, audit: float | None = None
    ) -> pd.DataFrame:
        """The columns of `deferkit predict`, with a data frame's own index in place of `id`.

        `audit` also marks that random fraction of the kept cases for review, by their index.
        """
        policy = self._router()
        cases = cases_for(policy, X, sample_weight)
        parts = list(routed(policy, [(cases, None)], audit=audit))
        columns = COLUMNS + (() if audit is None else AUDIT_COLUMNS)
        frame = pd.DataFrame(parts[0] if parts else None, columns=columns).drop(columns="id")
        labels = dict(zip(policy.task.classes, self.classes_, strict=True))
        frame["prediction"] = frame["prediction"].map(labels)
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def decide(self, X: Any, answers: Any) -> np.ndarray:
        """The team's final labels. Where `answers` has None or NaN, the model's prediction stands.

        A team's answers are one column, from whoever got each case, or a column for each member.
        """
        policy = self._router()
        cases = cases_for(policy, X)
        classes = policy.task.classes
        given = inputs.as_answers(answers_for(policy, answers), classes, len(cases))
        parts = routed(policy, [(cases, given)])
        return self.classes_[[classes.index(name) for part in parts for name in part[DECISION]]]

    def transform_inputs(self, X: Any) -> np.ndarray:
        """The float32 inputs that an exported program takes for these cases."""
        policy = self._router()
        return policy.flat_inputs(cases_for(policy, X)).astype(np.float32)

    def shifts(self, X: Any) -> list[str]:
        """The drift warnings of `deferkit predict`: how these cases are unlike training's."""
        policy, X = self._router(), inputs.as_pandas(X)
        monitor, gain = DriftMonitor(policy), policy.predict(cases_for(policy, X)).gain
        if policy.table:
            monitor.see_rows(sheet_for(policy, X))
        monitor.see_gains(gain)
        return monitor.warnings()

    def evaluate(
        self, X: Any, y: Any, expert: Any, groups: Any = None, sample_weight: Any = None
    ) -> dict[str, Any]:
        """A record's test results, without the cases that the router was fitted to.

        Cases of one group are not independent.
        With `agreement`, `y` may be None, and the results are then against the expert's answers.
        It scores the fitted router against its alternatives, unless `use` names one of those.
        """
        policy = deployed(self.policy_, self.use or "router")
        cases = cases_for(policy, X, sample_weight)
        task, count = policy.task, len(cases)
        answers = inputs.as_answers(answers_for(policy, expert), task.classes, count)
        require(
            count and answers.shape[1] == len(task.experts),
            f"evaluate needs cases, with a column of answers for: {', '.join(task.experts)}.",
        )
        groups = X[groups] if isinstance(groups, str) else groups
        if groups is not None:
            cases = replace(cases, groups=pd.factorize(inputs.as_texts(groups, count, "groups"))[0])
        by_agreement = y is None and self.certificate_
        labels = answers[:, 0] if by_agreement else inputs.as_labels(y, task.classes, count)
        cases = replace(cases, labels=labels)
        seen = seen_by_inputs(policy, cases)
        notes, new = left_out(seen), (cases.take(~seen), answers[~seen])
        if by_agreement:
            return check_agreement(policy, *new).warning_of(*notes).results()
        results = Evaluation.of(policy, *new).warning_of(*notes).results()
        return results.pop("test") | results

    def suggest_queries(
        self, X: Any, y: Any, expert: Any = None, n: int = 20, *, return_experts: bool = False
    ) -> Any:
        """The positions of the `n` rows to ask about next, and on request whom to ask.

        It trains its own classifier on X and y, so it needs no fit and changes none.
        """
        require(
            self.agreement is None, "With agreement, fit chooses the questions: give it a function."
        )
        positions, experts = suggested_queries(self.get_params(deep=False), X, y, expert, n)
        return (positions, experts) if return_experts else positions

    def save(self, path: str | PathLike[str], *, with_training_rows: bool = False) -> None:
        """One file of arrays and plain values, which `deferkit predict` also accepts.

        A model that keeps rows of X, such as nearest neighbours, needs `with_training_rows`.
        """
        self.policy_.save(Path(path), with_training_rows=with_training_rows)

    @classmethod
    def load(
        cls, path: str | PathLike[str], *, trusted: Collection[str] = (), **modules: nn.Module
    ) -> Self:
        """From a file that `save` wrote, a finished run's folder, or an `output_dir`.

        If `model` or `rejector` was an `nn.Module`, give one with the same layers under that name.
        `trusted` are the full names of your own classes and functions in a stored estimator.
        """
        run = newest_run(Path(path))
        policy = Policy.load(run, trusted=trusted, **modules)
        router = cls(**parameters.of_policy(policy, run, cls().get_params(deep=False)))
        return router.set_params(use=policy.metadata.use, **modules)._fitted_with(policy)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(
            tags.input_tags, allow_nan=True, categorical=True, string=True, sparse=True
        )
        return tags

    def _fitted_with(self, policy: Policy) -> Self:
        self._policy, self._limits = policy, parameters.limits_of(vars(self))
        stored = policy.metadata.estimator or {}
        self.classes_ = np.array(stored.get("classes", policy.task.classes))
        self.__dict__.pop("feature_names_in_", None)
        if stored.get("columns"):
            self.n_features_in_ = len(stored["columns"])
        if stored.get("has_names"):
            self.feature_names_in_ = np.array(stored["columns"], dtype=object)
        return self

    def _router(self) -> Policy:
        return deployed(self.policy_)
