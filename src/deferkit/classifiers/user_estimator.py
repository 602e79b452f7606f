"""A user's scikit-learn estimator, which reads the cases as they were given."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from deferkit.classifiers import estimator_files
from deferkit.classifiers.base import Fitted, Outputs, TabularModel, out_of_fold
from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.core.cases import Cases
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.task import Task
from deferkit.formulas.trees import logits_of
from deferkit.sheets.labels import TRUTH, Names, canonical
from deferkit.sheets.sheet import Sheet, listed

if TYPE_CHECKING:
    import pandas as pd

_TOO_GOOD = 0.995


@dataclass(frozen=True, kw_only=True)
class UserEstimator(TabularModel):
    """A fitted estimator is used as it is. Of an unfitted one, copies are cross-fitted.

    `classes` are as the caller wrote them, and `places` the positions among them of those that the
    fitted estimator knows. `types` are the dtypes of the columns of X; of a sparse matrix, those
    that the router reads.
    """

    estimator: Any
    classes: list[Any]
    form: Literal["frame", "array", "texts", "sparse"]
    types: dict[str, str]
    places: list[int] = field(default_factory=list)

    @classmethod
    def restored(cls, state: dict[str, Any], trusted: Collection[str]) -> Self:
        own = {key: value for key, value in state.items() if key in cls.__dataclass_fields__}
        return cls(**own | {"estimator": estimator_files.loaded(state["estimator"], trusted)})

    def stored(self) -> dict[str, Any]:
        """In plain values."""
        return vars(self) | {"estimator": estimator_files.dumped(self.estimator)}

    def cross_predict(self, cases: Cases, task: Task, seed: int) -> tuple[Fitted, Outputs]:
        weights, everyone = task.training_weights(cases), np.arange(len(cases))

        def fitted(rows: np.ndarray) -> UserEstimator:
            return self._fitted(cases.take(rows), None if weights is None else weights[rows], seed)

        def predictor(rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
            model = fitted(rows)
            return lambda new: model.logits(cases.take(new).raw)

        if is_fitted(self.estimator):
            model = replace(self, places=self._places())
            logits = model.logits(cases.raw)
            if (accuracy := np.mean(logits.argmax(axis=1) == cases.labels)) >= _TOO_GOOD:
                warnings.warn(
                    f"The fitted model is right on {accuracy:.1%} of these cases. If it was "
                    "trained on them, the router will defer too little: pass it unfitted, or give "
                    "other cases.",
                    stacklevel=1,
                )
        else:
            (logits,) = out_of_fold({"": predictor}, cases, len(self.classes), seed).values()
            model = fitted(everyone)
        return Fitted(model), Outputs(logits, logits, cases.inputs)

    def logits(self, X: Any) -> np.ndarray:
        try:
            found = _probabilities(self.estimator, X) if count_of(X) else np.zeros((0, 1))
        except ValueError as error:
            raise UserError(f"The model cannot read these cases: {reason_of(error)}.") from error
        return logits_of(found, np.array(self.places), len(self.classes))

    def outputs(self, inputs: np.ndarray) -> Outputs:
        """For the flat form that `Deferrer.transform_inputs` gives."""
        return PrecomputedClassifier(class_count=len(self.classes)).outputs(inputs)

    def rows_of(self, sheet: Sheet) -> Any:
        """A table's rows, in the form of the X that the estimator was fitted to."""
        import pandas as pd

        require(
            self.form != "sparse",
            "This router's model takes a sparse matrix. Route with it in Python: Deferrer.load.",
        )
        sheet.require_whole(self.types)
        frame = pd.DataFrame({name: self.column(sheet, name) for name in self.types})
        forms = {"frame": lambda: frame, "array": frame.to_numpy, "texts": frame.iloc[:, 0].tolist}
        return forms[self.form]()

    def column(self, sheet: Sheet, name: str) -> "pd.Series":
        """With the type that it had in fitting."""
        import pandas as pd

        dtype = self.types[name]
        kind = dtype.lower().removeprefix("category of ")
        if kind.startswith(("int", "uint", "float", "double")):
            cells = pd.Series(sheet.numbers(name))
            if "int" in kind and (cells % 1 == 0).all():
                cells = cells.astype(np.int64)
        elif kind.startswith("datetime"):
            cells = pd.Series(pd.to_datetime(sheet.dates(name), unit="D", origin="1899-12-30"))
        else:
            cells = pd.Series(sheet.text(name), dtype=object)
            if kind.startswith("bool"):
                truths = {word: bool(v) for word, v in (TRUTH | {"1": 1, "0": 0}).items()}
                cells = cells.map(canonical).map(truths)
                for row in np.flatnonzero(cells.isna() & (sheet.text(name) != ""))[:1]:
                    raise sheet.fault(row, name, "is neither true nor false. Correct it")
            elif kind != "text":
                cells = cells.mask(cells == "").infer_objects()
        return cells.astype("category") if dtype.startswith("category") else cells

    def _fitted(self, cases: Cases, weights: np.ndarray | None, seed: int) -> Self:
        from sklearn.base import clone
        from sklearn.pipeline import Pipeline
        from sklearn.utils.validation import has_fit_parameter

        model = clone(self.estimator)
        # A seed that the caller left open follows the router's.
        given = model.get_params()
        unset = [key for key in given if key.endswith("random_state") and given[key] is None]
        model.set_params(**dict.fromkeys(unset, seed % 2**31))
        name, last = model.steps[-1] if isinstance(model, Pipeline) else (None, model)
        options = {}
        if weights is not None and has_fit_parameter(last, "sample_weight"):
            options[f"{name}__sample_weight" if name else "sample_weight"] = weights
        # Its own parameters, such as class_weight, may name the classes. XGBoost needs positions.
        places, positions = np.unique(cases.labels, return_inverse=True)
        by_position = type(last).__module__.startswith("xgboost")
        model.fit(
            cases.raw, positions if by_position else np.array(self.classes)[cases.labels], **options
        )
        return replace(self, estimator=model, places=places.tolist())

    def _places(self) -> list[int]:
        own = [str(name) for name in np.asarray(self.estimator.classes_).tolist()]
        classes = [*map(str, self.classes)]
        places = [*map(Names(classes).find, own)]
        require(
            None not in places,
            f"The fitted model has the classes {listed(own)}, and y has {listed(classes)}. Give y "
            "the same labels that the model was fitted to.",
        )
        return [place for place in places if place is not None]


def is_estimator(model: Any) -> bool:
    return hasattr(model, "fit") and (hasattr(model, "predict") or hasattr(model, "predict_proba"))


def is_fitted(estimator: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def count_of(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _probabilities(estimator: Any, X: Any) -> np.ndarray:
    """Without probabilities, its scores or bare answers stand in. They are calibrated later."""
    from scipy.special import softmax

    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(X))
    if hasattr(estimator, "decision_function"):
        scores = np.asarray(estimator.decision_function(X))
        scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
        if scores.shape[1] == len(estimator.classes_):
            return softmax(scores, axis=1)
    return softmax(2.0 * np.equal.outer(estimator.predict(X), estimator.classes_), axis=1)
