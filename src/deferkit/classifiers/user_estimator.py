"""A user's scikit-learn estimator, which reads the cases as they were given."""

import warnings
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from deferkit.classifiers.base import Fitted, Outputs, TabularModel, case_losses, out_of_fold
from deferkit.classifiers.estimator_files import dumped, loaded
from deferkit.classifiers.precomputed import PrecomputedClassifier
from deferkit.classifiers.training_rows import holder_of_rows
from deferkit.core.cases import Cases
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.task import Task
from deferkit.formulas.trees import logits_of
from deferkit.sheets.labels import Names
from deferkit.sheets.sheet import Sheet, listed

if TYPE_CHECKING:
    import pandas as pd

_PREDICTING = ("predict", "predict_proba")
_TOO_GOOD = 0.995
# A model has seen the cases if it is this much nearer to a copy that has than one that has not is,
_NEARER = 0.4
# which matters if it lowers their loss by this much, and by this many standard errors.
_FLATTERED, _CLEARLY = 0.02, 3
_ROWS_TRIED, _TOLERANCE = 300, 0.01
# In logits: how far its own prediction is put ahead of a likelier class.
_LEAD = 1e-3
_HAS_SEEN = (
    "The model behaves as if it was fitted to these cases, so the router learns from cross-fitted "
    "copies of it. If it never saw them, put its output in X and name that with probabilities."
)
_UNCHECKED = (
    "The fitted model is right on {:.1%} of these cases, and no copy of it can be fitted to check "
    "why. If it was trained on them, the router will defer too little: give other cases."
)


@dataclass(frozen=True, kw_only=True)
class UserEstimator(TabularModel):
    """A fitted estimator is used as it is. Of an unfitted one, copies are cross-fitted.

    `classes` are as the caller wrote them, and `places` the positions among them of those that the
    fitted estimator knows. `types` are the dtypes of the columns of X; of a sparse matrix, those
    that the router reads. `details` hold the rest, such as a category's order, and `misread` the
    columns that a file cannot give back.

    `shift` is set if the estimator has its own decision rule, such as a tuned threshold. It is
    added to the last logit, and the largest logit is then always the estimator's own prediction.
    A cost matrix (`has_costs`) replaces that rule.

    `holder` names any part of it that keeps training rows. `has_seen` is set if it came fitted to
    the router's own cases, whose probabilities then come from cross-fitted copies too.
    """

    estimator: Any
    classes: list[Any]
    form: Literal["frame", "array", "texts", "sparse"]
    types: dict[str, str]
    places: list[int] = field(default_factory=list)
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    misread: list[str] = field(default_factory=list)
    shift: float | None = None
    has_costs: bool = False
    holder: str = ""
    has_seen: bool = False

    @classmethod
    def restored(cls, state: dict[str, Any], trusted: Container[str]) -> Self:
        own = {key: value for key, value in state.items() if key in cls.__dataclass_fields__}
        return cls(**own | {"estimator": loaded(state["estimator"], trusted)})

    def stored(self) -> dict[str, Any]:
        """In plain values."""
        return vars(self) | {"estimator": dumped(self.estimator)}

    def cross_predict(self, cases: Cases, task: Task, seed: int) -> tuple[Fitted, Outputs]:
        weights, is_given = task.training_weights(cases), is_fitted(self.estimator)
        model = self._with_places() if is_given else self.fitted_to(cases, weights, seed)
        model = model._with_own_decisions(cases.raw)._reading_files(cases.raw)
        size = len(cases), getattr(cases.raw, "shape", [len(self.types)])[-1], len(self.classes)
        model = replace(model, holder=holder_of_rows(model.estimator, *size))
        if is_given:
            logits, has_seen = model._unflattered(cases, weights, seed)
            model = replace(model, has_seen=has_seen)
        else:
            logits = model._out_of_fold(cases, weights, seed)
        return Fitted(model), Outputs(logits, logits, cases.inputs)

    def _out_of_fold(self, cases: Cases, weights: np.ndarray | None, seed: int) -> np.ndarray:
        def held_out(rows: np.ndarray, new: np.ndarray) -> np.ndarray:
            own = None if weights is None else weights[rows]
            return self.fitted_to(cases.take(rows), own, seed).logits(cases.take(new).raw)

        return out_of_fold({"": held_out}, cases, len(self.classes), seed)[""]

    def _unflattered(
        self, cases: Cases, weights: np.ndarray | None, seed: int
    ) -> tuple[np.ndarray, bool]:
        """A fitted estimator's logits, or out-of-fold ones if it has seen these cases."""
        logits, labels = self.logits(cases.raw), cases.labels
        if (labels < 0).any():
            return logits, False
        is_frozen = type(self.estimator).__name__ == "FrozenEstimator"
        copy = replace(self, estimator=self.estimator.estimator) if is_frozen else self
        try:
            with warnings.catch_warnings(action="ignore"):
                unseen = copy._out_of_fold(cases, weights, seed)
                gain = case_losses(unseen, labels) - case_losses(logits, labels)
                if gain.mean() < max(_FLATTERED, _CLEARLY * gain.std() / np.sqrt(len(gain))):
                    return logits, False
                seen = np.exp(copy.fitted_to(cases, weights, seed).logits(cases.raw))
        except Exception:  # a user's estimator need not be one that can be fitted again
            if (accuracy := np.mean(logits.argmax(axis=1) == labels)) >= _TOO_GOOD:
                warnings.warn(_UNCHECKED.format(accuracy), stacklevel=1)
            return logits, False
        own, other = (np.square(np.exp(each) - seen).sum() for each in (logits, unseen))
        if own > _NEARER * other:
            return logits, False
        warnings.warn(_HAS_SEEN, stacklevel=1)
        return unseen, True

    def logits(self, X: Any) -> np.ndarray:
        try:
            found = _probabilities(self.estimator, X) if count_of(X) else np.zeros((0, 1))
        except ValueError as error:
            raise UserError(f"The model cannot read these cases: {reason_of(error)}.") from error
        logits = logits_of(found, np.array(self.places), len(self.classes))
        if self.shift is None or not len(logits):
            return logits
        logits[:, -1] += self.shift
        own = np.arange(len(logits)), self._decisions(X)
        logits[own] = logits.max(axis=1) + _LEAD
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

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
        require(
            not self.misread,
            f"This router's model decides differently when some columns ({listed(self.misread)}) "
            "are read from a file. Route in Python with Deferrer.load, or fit it to plainer types.",
        )
        sheet.require_whole(self.types)
        frame = pd.DataFrame({name: self.column(sheet, name) for name in self.types})
        forms = {"frame": lambda: frame, "array": frame.to_numpy, "texts": frame.iloc[:, 0].tolist}
        return forms[self.form]()

    def column(self, sheet: Sheet, name: str) -> "pd.Series":
        """With the type that it had in fitting."""
        from deferkit.classifiers.estimator_columns import restored_column

        return restored_column(sheet, name, self.types[name], self.details.get(name, {}))

    def _reading_files(self, X: Any) -> Self:
        """Notes how to rebuild X from a file, and tries that on some of its rows."""
        from deferkit.classifiers.estimator_columns import details_of

        if self.form != "frame":
            return self
        model = replace(self, details={str(name): details_of(cells) for name, cells in X.items()})
        X = X.iloc[:: 1 + len(X) // _ROWS_TRIED].reset_index(drop=True)
        try:
            rebuilt = model.rows_of(Sheet.from_frame(X))
            expected, again, found = (np.exp(model.logits(rows)) for rows in (X, X, rebuilt))
        except Exception:  # such a file would be refused in any case
            return model
        if np.abs(found - expected).max() <= _TOLERANCE or not np.allclose(expected, again):
            return model
        changed = [str(name) for name in X if not X[name].equals(rebuilt[str(name)])]
        return replace(model, misread=changed or [*self.types])

    def _with_own_decisions(self, X: Any) -> Self:
        """Sets `shift` if the estimator does not always predict its likeliest class."""
        if not hasattr(self.estimator, "predict"):
            return self
        logits, own = self.logits(X), self._decisions(X)
        if (logits.max(axis=1) - logits[np.arange(len(own)), own]).max() < _LEAD:
            return self
        if self.has_costs:
            warnings.warn(
                "The model has a decision threshold of its own. The cost matrix replaces it, "
                "for the model alone too.",
                stacklevel=1,
            )
            return self
        margin, shift = logits[:, -1] - logits[:, 0], 0.0
        if len(self.classes) == 2:
            # Confidence then means distance from its threshold.
            edges = [*np.sort(margin[own == 0])[-1:], *np.sort(margin[own == 1])[:1]]
            shift = -float(np.mean(edges)) if edges == sorted(edges) else 0.0
        return replace(self, shift=shift)

    def _decisions(self, X: Any) -> np.ndarray:
        predicted = np.ravel(self.estimator.predict(X))
        return np.array(self.places)[np.equal.outer(predicted, self.estimator.classes_).argmax(1)]

    def fitted_to(self, cases: Cases, weights: np.ndarray | None, seed: int) -> Self:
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
        # Its probabilities come in the sorted order of what it was given.
        order = np.argsort(places if by_position else np.array(self.classes)[places])
        return replace(self, estimator=model, places=places[order].tolist())

    def _with_places(self) -> Self:
        own = [str(name) for name in np.asarray(self.estimator.classes_).tolist()]
        classes = [*map(str, self.classes)]
        places = [*map(Names(classes).find, own)]
        require(
            None not in places,
            f"The fitted model has the classes {listed(own)}, and y has {listed(classes)}. Give y "
            "the same labels that the model was fitted to.",
        )
        return replace(self, places=[place for place in places if place is not None])


def is_estimator(model: Any) -> bool:
    # Some, such as a stack, hide their methods from `hasattr` until they are fitted.
    can_predict = (hasattr(each, name) for each in (model, type(model)) for name in _PREDICTING)
    return hasattr(model, "fit") and any(can_predict)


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
