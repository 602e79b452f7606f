"""From the arrays and data frames that a caller has to deferkit's own."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from deferkit.core.answers import ABSTAINED, NO_ANSWER
from deferkit.core.errors import UserError, require
from deferkit.sheets.labels import ABSTENTIONS, canonical
from deferkit.sheets.sheet import Sheet, listed


def is_images(X: Any) -> bool:
    return not isinstance(X, pd.DataFrame) and np.ndim(X) == 4


def as_images(X: Any) -> np.ndarray:
    images = np.asarray(X)
    require(np.isfinite(images).all(), "X holds NaN or infinite pixels. Remove them.")
    return images if images.dtype == np.uint8 else images.astype(np.float32)


def as_sheet(X: Any, columns: list[str] | None = None, by_name: bool = True) -> Sheet:
    """A data frame keeps its column names if asked. Otherwise X takes `columns`, or x0, x1…"""
    require(
        not sparse.issparse(X),
        "X is sparse, and this model needs it dense. Pass X.toarray(), or use model='logistic' or "
        "a scikit-learn estimator that takes sparse input.",
    )
    if by_name and has_names(X):
        return Sheet.from_frame(X)
    require(
        np.ndim(X) == 2,
        f"X has {np.ndim(X)} dimension(s). Give a row for each case and a column for each feature.",
    )
    frame = pd.DataFrame(X).infer_objects()
    width = frame.shape[1]
    require(
        columns is None or width == len(columns),
        f"X has {width} features, but the router was fitted on {len(columns or [])}.",
    )
    return Sheet.from_frame(frame.set_axis(columns or [f"x{n}" for n in range(width)], axis=1))


def has_names(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and not isinstance(X.columns, pd.RangeIndex)


def classes_of(y: Any) -> np.ndarray:
    values = pd.Series(np.asarray(y).ravel()).dropna().infer_objects()
    require(
        values.dtype.kind != "f" or (values == values.round()).all(),
        "Unknown label type: y is continuous. Give a class for each case.",
    )
    distinct = {canonical(str(value)): value for value in values.unique()[::-1]}
    require(len(distinct) > 1, "y has only one class. There must be two or more.")
    return np.sort(np.array(list(distinct.values())))


def as_labels(y: Any, classes: tuple[str, ...], cases: int) -> np.ndarray:
    labels = as_answers(y, classes, cases, "y")
    require(labels.shape[1] == 1, "y must hold one label for each case.")
    for row in np.flatnonzero(labels == NO_ANSWER)[:1]:
        raise UserError(f"y has no label in row {row}. Every case needs its true label.")
    return labels[:, 0]


def expert_names(expert: Any) -> tuple[str, ...]:
    if has_names(expert):
        return tuple(map(str, expert.columns))
    count = 1 if expert is None or np.ndim(expert) < 2 else np.shape(expert)[1]
    return ("expert",) if count == 1 else tuple(f"expert-{n + 1}" for n in range(count))


def as_answers(
    given: Any, classes: tuple[str, ...], cases: int, name: str = "expert"
) -> np.ndarray:
    """(N, E) class positions. None, NaN and empty text mean that the expert was not asked."""
    if given is None:
        return np.full((cases, 1), NO_ANSWER)
    values = np.asarray(given, dtype=object)
    require(
        values.ndim in (1, 2) and len(values) == cases,
        f"{name} has the shape {values.shape}, and X has {cases} cases. Give a row for each case.",
    )
    codes, distinct = pd.factorize(values.ravel())
    places = {canonical(label): place for place, label in enumerate(classes)} | {"": NO_ANSWER}
    if name == "expert":
        places = dict.fromkeys(ABSTENTIONS, ABSTAINED) | places
    if classes == ("False", "True"):
        # NumPy turns booleans into numbers to hold them beside NaN.
        places |= {"0": 0, "1": 1}
    found = [places.get(canonical(str(value))) for value in distinct]
    if None in found:
        wrong = found.index(None)
        row = int(np.argmax(codes == wrong)) // (values.size // cases)
        raise UserError(
            f"{name} has {distinct[wrong]!r} in row {row}, which is none of the classes: "
            f"{listed(classes)}. Correct it, or use None for a missing answer."
        )
    return np.array([*found, NO_ANSWER])[codes].reshape(cases, -1)
