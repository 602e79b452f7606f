"""New cases and answers, read as a fitted policy read those that it was fitted to."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from deferkit.classifiers.user_estimator import UserEstimator
from deferkit.core.cases import Cases
from deferkit.core.errors import require
from deferkit.estimator import frames, inputs
from deferkit.policy.policy import Policy
from deferkit.sheets.sheet import Sheet, listed


def cases_for(policy: Policy, X: Any, sample_weight: Any = None) -> Cases:
    X = inputs.as_pandas(X)
    if estimator := policy.estimator:
        X = _rows_for(estimator, X, policy.table.ways if policy.table else {})
        cases = policy.read(sheet_for(policy, X), raw=X)
    elif policy.preprocessor is None or inputs.is_images(X):
        shape = policy.task.input_shape
        require(np.shape(X)[1:] == shape, f"Each case must have the shape {shape}.")
        cases = Cases.unlabelled(inputs.as_images(X))
    else:
        cases = policy.read(sheet_for(policy, X))
    if isinstance(X, pd.DataFrame):
        # An unnamed range may start at 0 in every call, so it is no id on its own.
        is_id = X.index.name is not None or X.index.dtype.kind not in "iu"
        cases = replace(
            cases, ids=np.array([*map(str, X.index)], object) if is_id else X.index.to_numpy()
        )
    if sample_weight is None:
        return cases
    require(policy.rule.weighs_stakes, "This router was fitted without sample_weight.")
    given = X[sample_weight] if isinstance(sample_weight, str) else sample_weight
    return replace(cases, weights=inputs.as_weights(given, len(cases)))


def sheet_for(policy: Policy, X: Any) -> Sheet:
    if estimator := policy.estimator:
        return frames.sheet_of(X, estimator.form, estimator.types)
    stored = policy.metadata.estimator or {}
    return inputs.as_sheet(X, stored.get("columns"), stored.get("has_names", True))


def answers_for(policy: Policy, answers: Any) -> Any:
    experts, answers = list(policy.task.experts), inputs.as_pandas(answers)
    is_named = inputs.has_names(answers) and set(experts) <= set(answers.columns)
    return answers[experts] if is_named else answers


def _rows_for(model: UserEstimator, X: Any, ways: Any) -> Any:
    """New cases as the estimator takes them. `ways` are how training wrote numbers and dates."""
    require(
        sparse.issparse(X) == (model.form == "sparse"),
        "X must be sparse if it was sparse in fit, and otherwise not.",
    )
    if model.form == "frame" and inputs.has_names(X):
        absent = [name for name in model.types if name not in map(str, X.columns)]
        require(not absent, f"X lacks the column(s) {listed(absent)}.")
        X = X[[{str(name): name for name in X.columns}[name] for name in model.types]]
        # A column that is stored in another way than in fit is given its old type.
        types = frames.layout_of(X)[1]
        if changed := [name for name in X.columns if types[str(name)] != model.types[str(name)]]:
            X, sheet = X.copy(), inputs.as_sheet(X).knowing(ways)
            for name in changed:
                X[name] = model.column(sheet, str(name)).set_axis(X.index)
    return X.tocsr() if sparse.issparse(X) else X
