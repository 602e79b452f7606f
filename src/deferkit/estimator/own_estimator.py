"""`Deferrer(model=ANY_ESTIMATOR)`: from X as the caller has it to a problem with a given model."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from deferkit.classifiers import Auto, Logistic
from deferkit.classifiers.cross_fitting import folds_of, held_out_logits
from deferkit.core.errors import UserError, require
from deferkit.estimator import inputs
from deferkit.preprocessing.own_model import TEXT_COLUMN, OwnModel, as_fitted, chances_of
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor
from deferkit.sheets.labels import Names
from deferkit.sheets.sheet import Sheet, listed

# The router sees the fullest columns of a sparse matrix, and the commonest words of a text.
_FEATURES_OF_WIDE_INPUT = 200
_TOO_GOOD = 0.995


def is_estimator(model: Any) -> bool:
    return hasattr(model, "fit") and (hasattr(model, "predict") or hasattr(model, "predict_proba"))


def estimator_for(model: Any, architecture: Any, X: Any) -> Any:
    """The estimator that must see X as it is, or None if deferkit's own features serve."""
    if is_estimator(model):
        return model
    if sparse.issparse(X) and isinstance(architecture, Logistic | Auto):
        return LogisticRegression(C=architecture.inverse_penalty, max_iter=1000)
    return None


def count_of(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def fitted_with_features(
    estimator: Any,
    X: Any,
    names: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    seed: int,
    train_only: bool = False,
) -> tuple[OwnModel, np.ndarray]:
    """`names` are the classes as the caller wrote them. The features end in held-out logits.

    With `train_only`, the estimator never sees the other rows.
    """
    X = X.tocsr() if sparse.issparse(X) else X
    classes = [str(name) for name in names.tolist()]
    form, types = _layout(X)
    sheet, table = _sheet(X, form, types), None
    # The model may read columns that the router cannot, and the router can do without any.
    readable = [name for name in sheet.names if _is_readable(sheet, name)]
    with suppress(UserError):
        table = TablePreprocessor.fit(sheet, readable, train, max_words=_FEATURES_OF_WIDE_INPUT)
        table = table.with_profile(sheet, train, np.setdiff1d(np.arange(len(labels)), train))
    if _is_fitted(estimator):
        model = OwnModel(estimator, classes, _places(estimator, classes), form, types, table)
        logits = model.logits(X, len(labels))
        if (accuracy := np.mean(logits.argmax(axis=1) == labels)) >= _TOO_GOOD:
            warnings.warn(
                f"The fitted model is right on {accuracy:.1%} of these cases. If it was trained on "
                "them, the router will defer too little: pass it unfitted, or give other cases.",
                stacklevel=4,
            )
        return model, model.joined(sheet, logits)

    def fit(rows: np.ndarray) -> Any:
        # Its own parameters, such as class_weight, may name the classes. XGBoost needs positions.
        last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        by_position = type(last).__module__.startswith("xgboost")
        targets = (
            np.unique(labels[rows], return_inverse=True)[1] if by_position else names[labels[rows]]
        )
        return _seeded(clone(estimator), seed).fit(_safe_indexing(X, rows), targets)

    logits = np.empty((len(labels), len(classes)), dtype=np.float32)
    seen = train if train_only else np.arange(len(labels))
    for fold in folds_of(labels[seen], None, seed):
        logits[seen[fold]] = held_out_logits(
            lambda rows: fit(seen[rows]),
            lambda fitted, rows: chances_of(fitted, _safe_indexing(X, seen[rows])),
            labels[seen],
            fold,
            len(classes),
        )
    model = OwnModel(fit(seen), classes, list(range(len(classes))), form, types, table)
    if len(rest := np.setdiff1d(np.arange(len(labels)), seen)):
        logits[rest] = model.logits(_safe_indexing(X, rest), len(rest))
    return model, model.joined(sheet, logits)


def features_of(model: OwnModel, X: Any) -> np.ndarray:
    require(
        sparse.issparse(X) == (model.form == "sparse"),
        "X must be sparse if it was sparse in fit, and otherwise not.",
    )
    if model.form == "frame" and inputs.has_names(X):
        absent = [name for name in model.types if name not in map(str, X.columns)]
        require(not absent, f"X lacks the column(s) {listed(absent)}.")
        X = X[[{str(name): name for name in X.columns}[name] for name in model.types]]
        # A column that is stored in another way than in fit is given its old type.
        types = _layout(X)[1]
        if changed := {name: kind for name, kind in model.types.items() if types[name] != kind}:
            X, sheet = X.copy(), inputs.as_sheet(X).knowing(model.table.ways if model.table else {})
            for column in (column for column in X.columns if str(column) in changed):
                X[column] = as_fitted(sheet, str(column), changed[str(column)]).set_axis(X.index)
    X = X.tocsr() if sparse.issparse(X) else X
    logits = model.logits(X, count_of(X))
    return model.joined(_sheet(X, model.form, model.types), logits)


def _layout(X: Any) -> tuple[Any, dict[str, str]]:
    if sparse.issparse(X):
        fullest = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")
        return "sparse", {f"x{n}": "float64" for n in np.sort(fullest[:_FEATURES_OF_WIDE_INPUT])}
    if not isinstance(X, pd.DataFrame) and isinstance(next(iter(X), None), str):
        return "texts", {TEXT_COLUMN: "text"}
    require(
        np.ndim(X) == 2, "X needs a row or a text for each case, when the model is an estimator."
    )
    dtypes = (X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).infer_objects()).dtypes
    names = map(str, X.columns) if inputs.has_names(X) else (f"x{n}" for n in range(len(dtypes)))
    kinds = (
        f"category of {dtype.categories.dtype}" if dtype == "category" else str(dtype)
        for dtype in dtypes
    )
    return "frame" if inputs.has_names(X) else "array", dict(zip(names, kinds, strict=True))


def _sheet(X: Any, form: str, types: dict[str, str]) -> Sheet:
    if form == "sparse":
        X = X[:, [int(name[1:]) for name in types]].toarray()
    elif form == "texts":
        X = pd.DataFrame({0: list(X)})
    return inputs.as_sheet(X, list(types), by_name=form == "frame")


def _is_readable(sheet: Sheet, name: str) -> bool:
    try:
        TablePreprocessor.fit(sheet, [name], np.arange(len(sheet)), max_words=1)
    except UserError:
        return False
    return True


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _places(estimator: Any, classes: list[str]) -> list[int]:
    own = [str(name) for name in np.asarray(estimator.classes_).tolist()]
    places = [*map(Names(classes).find, own)]
    require(
        None not in places,
        f"The fitted model has the classes {listed(own)}, and y has {listed(classes)}. Give y the "
        "same labels that the model was fitted to.",
    )
    return [place for place in places if place is not None]


def _seeded(estimator: Any, seed: int) -> Any:
    """A seed that the caller left open follows the router's."""
    given = estimator.get_params()
    unset = [key for key in given if key.endswith("random_state") and given[key] is None]
    return estimator.set_params(**dict.fromkeys(unset, seed % 2**31))
