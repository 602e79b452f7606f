"""A caller's X, y and answers as a table, so that `Deferrer` reads them as `deferkit fit` does."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from deferkit.classifiers import Auto, Logistic, PrecomputedClassifier
from deferkit.classifiers.user_estimator import UserEstimator, count_of, is_estimator
from deferkit.core.answers import ABSTAINED, Answers, answer_names
from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import UserError, require
from deferkit.data.tables.entries import Entries
from deferkit.data.tables.table import Table
from deferkit.data.tables.table_source import Inputs
from deferkit.data.tables.unlabelled import UnlabelledTable
from deferkit.estimator import inputs
from deferkit.estimator.parameters import recipe_of
from deferkit.experts import ColumnExpert
from deferkit.methods.answer_source import AnswerSource
from deferkit.methods.recipe import Recipe
from deferkit.preprocessing.restoring import features_of
from deferkit.preprocessing.tables.kinds import judge
from deferkit.preprocessing.tables.preprocessor import IDENTIFIER, TablePreprocessor
from deferkit.sheets.sheet import Sheet

# The router sees the fullest columns of a sparse matrix, and the commonest words of a text.
_FEATURES_OF_WIDE_INPUT = 200
_LABEL, _GROUP, _TEXT = "(y)", "(groups)", "text"
_OF_THE_TABLE = ("probabilities", "prediction", "confidence", "pending", "validation_share")
_IN_PYTHON = {
    r"data\.(pending|prediction|confidence|probabilities|classes)": r"\1",
    r"list it in data\.numeric.*": "give it another name, or fill it in for every case.",
    r" If they will, list it in data.*": "",
    r"add it to data\.ignore": "leave it out of X",
    r"If there is a row for each answer, name the case's .*": "Give such rows one value in groups.",
}


@dataclass(frozen=True, kw_only=True)
class _FrameTable(Table):
    """`classes` are exact. If the model reads X itself, the router `can_do_without` features."""

    can_do_without: bool

    needs_test_cases: ClassVar[bool] = False

    def inputs(self, entries: Entries) -> Inputs:
        with suppress(*[UserError] if self.can_do_without else []):
            return super().inputs(entries)
        return Inputs(np.zeros((len(entries.labels), 0), np.float32), None, lambda _: [], [])

    def id_columns(self, sheet: Sheet) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True, kw_only=True)
class _UnlabelledFrame(_FrameTable, UnlabelledTable):
    pass


class Problem(NamedTuple):
    dataset: Dataset
    answers: AnswerSource
    recipe: Recipe
    positions: np.ndarray  # where in X each case of the pool is
    classes: np.ndarray  # as the caller wrote them
    columns: list[str] | None  # of X, if it has any


def problem_of(
    given: dict[str, Any],
    X: Any,
    y: Any,
    expert: Any,
    groups: Any = None,
    sample_weight: Any = None,
) -> Problem:
    """`given` are the parameters of a `Deferrer`. Without `y` the table has no labels."""
    require(
        y is not None or given["agreement"],
        "Deferrer requires y to be passed, but the target y is None.",
    )
    recipe, keys = recipe_of(given), {name: given[name] for name in _OF_THE_TABLE}
    seed, estimator = recipe.settings.seed, _reader_of(X, given, recipe)
    X = X.tocsr() if sparse.issparse(X) and estimator is not None else X
    form, types = layout_of(X) if estimator is not None else (None, {})
    images = inputs.as_images(X) if estimator is None and inputs.is_images(X) else None
    if images is None:
        sheet = sheet_of(X, form, types) if form else inputs.as_sheet(X)
    else:
        sheet = Sheet.from_frame(pd.DataFrame({"image": np.zeros(len(images))}))
    count, names = count_of(X), _classes_for(estimator, y, given["classes"])
    classes, experts = tuple(map(str, names.tolist())), inputs.expert_names(expert)
    texts = np.array(answer_names(classes), dtype=object)
    columns: dict[str, np.ndarray] = {}
    if expert is not None and classes:
        said = texts[inputs.as_answers(expert, classes, count)]
        columns = {f"(answers {n})": answers for n, answers in enumerate(said.T)}
    elif expert is not None:
        columns = {"(answers 0)": inputs.as_texts(expert, count, "expert")}
    keys |= {"expert": tuple(columns), "weight": _column_named(X, sample_weight)}
    keys["abstain"] = texts[ABSTAINED] if classes else None
    if y is not None:
        columns[_LABEL] = texts[inputs.as_labels(y, classes, count)]
        keys |= {"label": _LABEL, "test_share": 0.0}
    if groups is not None and not keys.setdefault("group", _column_named(X, groups)):
        keys["group"], columns[_GROUP] = _GROUP, inputs.as_texts(groups, count, "groups")
    if estimator is not None:
        others = [name for name in sheet.names if name not in (keys.get("group"), keys["weight"])]
        unreadable = tuple(name for name in others if not _is_readable(sheet, name))
        keys |= {"ignore": unreadable, "max_words": _FEATURES_OF_WIDE_INPUT}
    table = (_UnlabelledFrame if y is None else _FrameTable)(
        path="X",
        classes=classes,
        can_do_without=estimator is not None or images is not None,
        **keys,
    )
    dataset = table.dataset(sheet.with_columns(columns), seed)
    weights = None if keys["weight"] else inputs.as_weights(sample_weight, count)
    whole = Cases.unlabelled(np.arange(count) if images is None else images, weights=weights)
    whole = whole if estimator is None else replace(whole, raw=X)

    def completed(cases: Cases) -> Cases:
        own = whole.take(cases.ids.astype(int) - 1)
        cases = cases if images is None else replace(cases, inputs=own.inputs)
        return replace(
            cases, weights=cases.weights if weights is None else own.weights, raw=own.raw
        )

    splits: dict[str, Any] = {
        n: completed(dataset.split(n)) for n in ("train", "validation", "test")
    }
    doubts = _warnings(dataset, sheet, count, keys, estimator is None)
    dataset = replace(dataset, warnings=doubts, **splits)
    positions = np.concatenate([dataset.train.ids, dataset.validation.ids]).astype(int) - 1
    held = Answers.of((len(positions), 1))
    if dataset.recorded:
        parts = [ColumnExpert().triples(dataset, split, seed) for split in ("train", "validation")]
        held = parts[0].then(parts[1])
    names = names[[*map(classes.index, dataset.classes)]] if classes else np.array(dataset.classes)
    own = form and UserEstimator(
        estimator=estimator, classes=names.tolist(), form=form, types=types
    )
    if own or keys["probabilities"] or keys["prediction"]:
        recipe = replace(recipe, model=own or PrecomputedClassifier())
    has_columns = images is None and form not in ("sparse", "texts")
    headings = [*(types or sheet.names)] if has_columns else None
    return Problem(dataset, AnswerSource(held, experts), recipe, positions, names, headings)


def _reader_of(X: Any, given: dict[str, Any], recipe: Recipe) -> Any:
    """The scikit-learn estimator that must see X as it is, if there is one."""
    model = given["model"]
    if given["probabilities"] or given["prediction"]:
        require(
            isinstance(model, PrecomputedClassifier) or model in ("mlp", "given"),
            "X holds an existing model's output, so no other is fitted. Leave out model.",
        )
        return None
    if sparse.issparse(X) and isinstance(recipe.model, Logistic | Auto):
        return LogisticRegression(C=recipe.model.C, max_iter=1000)
    return model if is_estimator(model) else None


def _column_named(X: Any, given: Any) -> str | None:
    """The column of X that `groups` or `sample_weight` is, given by name or as X[name]."""
    if isinstance(given, str):
        require(inputs.has_names(X) and given in X.columns, f"X has no column {given!r}.")
        return given
    is_own = isinstance(given, pd.Series) and inputs.has_names(X) and given.name in X.columns
    return str(given.name) if is_own and given.equals(X[given.name]) else None


def layout_of(X: Any) -> tuple[Any, dict[str, str]]:
    """The form of X and the types of its columns, as a `UserEstimator` holds them."""
    if sparse.issparse(X):
        fullest = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")
        return "sparse", {f"x{n}": "float64" for n in np.sort(fullest[:_FEATURES_OF_WIDE_INPUT])}
    if not isinstance(X, pd.DataFrame) and isinstance(next(iter(X), None), str):
        return "texts", {_TEXT: "text"}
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


def sheet_of(X: Any, form: str, types: dict[str, str]) -> Sheet:
    if form == "sparse":
        X = X[:, [int(name[1:]) for name in types]].toarray()
    elif form == "texts":
        X = pd.DataFrame({0: list(X)})
    return inputs.as_sheet(X, list(types), by_name=form == "frame")


def _classes_for(model: Any, y: Any, named: Any) -> np.ndarray:
    """Empty if the table's columns or a function's answers are to show them."""
    known = np.asarray(getattr(model, "classes_", [])).tolist()
    if y is None:
        return np.array(known if named is None else list(named))
    # A fitted model may know classes that these cases lack.
    classes = inputs.classes_of(y)
    return np.sort(known) if set(classes.tolist()) < set(known) else classes


def _warnings(
    dataset: Dataset, sheet: Sheet, count: int, keys: dict[str, Any], reads_x: bool
) -> tuple[str, ...]:
    """The data set's, and those of its notes that a caller must not miss."""
    found = list(dataset.warnings)
    if unused := count - len(dataset.train) - len(dataset.validation):
        found.append(f"{unused:,} case(s) are set aside, since their outcome is not known.")
    used = {feature.column for feature in features_of(dataset.preprocessing)} | {keys.get("group")}
    for name in (name for name in sheet.names if reads_x and name not in used):
        if judge(sheet, name) == "identifier":
            found.append(f"The column {name!r} is left out: it is {IDENTIFIER}.")
    for pattern, words in _IN_PYTHON.items():
        found = [re.sub(pattern, words, text) for text in found]
    return tuple(found)


def _is_readable(sheet: Sheet, name: str) -> bool:
    try:
        TablePreprocessor.fit(sheet, [name], np.arange(len(sheet)), max_words=1)
    except UserError:
        return False
    return True
