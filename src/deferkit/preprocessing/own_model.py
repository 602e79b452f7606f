"""A user's own estimator, which sees the cases as they were given. Its logits end the features."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from deferkit.core.errors import UserError, reason_of, require
from deferkit.formulas.front import logits_of
from deferkit.preprocessing import estimator_files
from deferkit.preprocessing.base import PREPROCESSING_FORMAT, Preprocessor
from deferkit.preprocessing.tables.features import Feature
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor
from deferkit.sheets.labels import TRUTH, canonical

if TYPE_CHECKING:
    from deferkit.sheets.sheet import Sheet

# A sheet's name for a list of texts.
TEXT_COLUMN = "text"


@dataclass(frozen=True)
class OwnModel(Preprocessor):
    """`table` gives the router's own features, if it has any.

    `places` are the positions, among the `classes`, of those that the estimator knows. `types` are
    the dtypes of the columns that it was fitted to; of a sparse matrix, those that `table` reads.
    """

    estimator: Any
    classes: list[str]
    places: list[int]
    form: Literal["frame", "array", "texts", "sparse"]
    types: dict[str, str]
    table: TablePreprocessor | None
    id_column: str | None = None

    @classmethod
    def from_state(cls, state: dict[str, Any], trusted: Collection[str] = ()) -> Self:
        """A stored estimator is text. One that was never stored is itself."""
        estimator, table = state["estimator"], state["table"]
        if isinstance(estimator, str):
            estimator = estimator_files.loaded(estimator, trusted)
        plain = (state[key] for key in ("classes", "places", "form", "types"))
        return cls(estimator, *plain, table and TablePreprocessor.from_state(table))  # type: ignore[call-arg]

    def state(self) -> dict[str, Any]:
        table = self.table and self.table.state()
        return {**vars(self), "format": PREPROCESSING_FORMAT, "kind": "estimator", "table": table}

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.types)

    @property
    def features(self) -> tuple[Feature, ...]:
        logits = (Feature("model", "probability", name) for name in self.classes)
        return (*(self.table.features if self.table else ()), *logits)

    def transform(self, sheet: "Sheet") -> np.ndarray:
        import pandas as pd

        require(
            self.form != "sparse",
            "This router's model takes a sparse matrix. Route with it in Python: Deferrer.load.",
        )
        sheet.require_whole(self.columns)
        sheet = sheet.knowing(self.table.ways) if self.table else sheet
        frame = pd.DataFrame({name: as_fitted(sheet, name, t) for name, t in self.types.items()})
        forms = {"frame": lambda: frame, "array": frame.to_numpy, "texts": frame.iloc[:, 0].tolist}
        return self.joined(sheet, self.logits(forms[self.form](), len(sheet)))

    def logits(self, cases: Any, count: int) -> np.ndarray:
        try:
            found = chances_of(self.estimator, cases) if count else np.zeros((0, len(self.places)))
        except ValueError as error:
            raise UserError(f"The model cannot read these cases: {reason_of(error)}.") from error
        return logits_of(found, np.array(self.places), len(self.classes))

    def joined(self, sheet: "Sheet", logits: np.ndarray) -> np.ndarray:
        return np.column_stack([self.table.transform(sheet), logits]) if self.table else logits

    def stored(self) -> dict[str, Any]:
        """`state`, in plain values."""
        return replace(self, estimator=estimator_files.dumped(self.estimator)).state()


def chances_of(estimator: Any, cases: Any) -> np.ndarray:
    """Without probabilities, its scores or bare answers stand in. They are calibrated later."""
    from scipy.special import softmax

    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(cases))
    if hasattr(estimator, "decision_function"):
        scores = np.asarray(estimator.decision_function(cases))
        scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
        if scores.shape[1] == len(estimator.classes_):
            return softmax(scores, axis=1)
    return softmax(2.0 * np.equal.outer(estimator.predict(cases), estimator.classes_), axis=1)


def as_fitted(sheet: "Sheet", name: str, dtype: str) -> Any:
    import pandas as pd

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
            cells = cells.map(canonical).map(
                {k: bool(v) for k, v in (TRUTH | {"1": 1, "0": 0}).items()}
            )
            for row in np.flatnonzero(cells.isna() & (sheet.text(name) != ""))[:1]:
                raise sheet.fault(row, name, "is neither true nor false. Correct it")
        elif kind != "text":
            cells = cells.mask(cells == "").infer_objects()
    return cells.astype("category") if dtype.startswith("category") else cells
