"""Columns that give an answer away: to the model that learns from them, or to an expert."""

import re
import warnings
from collections.abc import Collection, Sequence

import numpy as np

from deferkit.core.answers import ABSTAINED, Answers
from deferkit.preprocessing.tables.column_encoders import CategoryEncoder, ColumnEncoder
from deferkit.preprocessing.tables.preprocessor import TablePreprocessor
from deferkit.sheets.labels import TRUTH, canonical, is_numeral, spaced
from deferkit.sheets.sheet import Sheet

_ROWS_TRIED = 4000
# With fewer cases outside the largest class, a column can be right by luck.
_FEWEST_MINORITY_CASES = 8
# A leak makes at most this fraction of the errors of always guessing the largest class.
_ERRORS_LEFT = 0.03
_FEWEST_GRADES = 15
_FEWEST_CASES, _SLIPS = 5, 0.03
# With more values than this in a class, a number or a text is evidence, and no code.
_FEW_VALUES = 12
_MOSTLY = 0.8
# Cohen's kappa with the label, which a flag about the case seldom reaches.
_LIKE_AN_ANSWER = 0.6
_OF_AN_ANSWER = re.compile(
    r"\b(answer|decision|verdict|label|guess|vote|opinion|llm|gpt|model|review(er)?|annotat\w+)\b"
)
_OF_A_MODEL = (
    r"\b(pred|predicted|prediction|y ?hat|prob(a|ability)?|logits?|log ?probs?)\b|^confidence$"
    r"|\b(model|llm|classifier) (score|conf|prob|output)|^p (of )?({0})$|^({0}) score$"
)


def leaking_columns(
    preprocessor: TablePreprocessor, inputs: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    """The columns from which a small tree predicts unseen training rows, with its accuracy."""
    from sklearn.tree import DecisionTreeClassifier

    # Every other case of each class goes to each half.
    rows = np.argsort(labels, kind="stable")[:: 1 + len(labels) // _ROWS_TRIED]
    inputs, labels = inputs[rows], labels[rows]
    counts = np.bincount(labels)
    minority = len(labels) - counts.max()
    if minority < _FEWEST_MINORITY_CASES:
        return {}
    tree = DecisionTreeClassifier(max_leaf_nodes=2 * len(counts) + 4, random_state=0)
    even, odd = slice(0, None, 2), slice(1, None, 2)
    leaks = {}
    for encoder, span in zip(preprocessor.codings, preprocessor.spans, strict=True):
        if preprocessor.features[span.start].kind == "embedding":
            continue
        if span.stop == span.start + 1:
            # Sorted by a column that gives it away, the label seldom changes.
            ordered = labels[np.argsort(inputs[:, span.start], kind="stable")]
            if np.count_nonzero(np.diff(ordered)) > 4 * _ERRORS_LEFT * minority + 8 * len(counts):
                continue
        errors = 0
        for known, unseen in ((even, odd), (odd, even)):
            if errors <= _ERRORS_LEFT * minority:
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    tree.fit(inputs[known, span], labels[known])
                errors += int(np.sum(tree.predict(inputs[unseen, span]) != labels[unseen]))
        if errors <= _ERRORS_LEFT * minority:
            leaks[encoder.column] = 1 - errors / len(labels)
    return leaks


def grading_columns(
    sheet: Sheet, columns: Sequence[str], answers: Answers, labels: np.ndarray
) -> list[str]:
    """The columns whose commonest value marks just the right answers, or just the wrong ones."""
    answers = answers.where(answers.values != ABSTAINED)
    tried = slice(0, None, 1 + len(answers) // _ROWS_TRIED)
    rows = answers.rows[tried]
    is_right, sheet = answers.values[tried] == labels[rows], sheet.take(rows)
    minority, found = min(is_right.sum(), (~is_right).sum()), []
    for name in columns if minority >= _FEWEST_GRADES else ():
        codes = sheet.codes(name)
        differing = np.sum((codes == np.bincount(codes).argmax()) != is_right)
        if min(differing, len(rows) - differing) <= _ERRORS_LEFT * minority:
            found.append(name)
    return found


def giveaways(
    sheet: Sheet,
    codings: Sequence[ColumnEncoder],
    labels: np.ndarray,
    classes: Sequence[str],
    leaks: Collection[str],
) -> dict[str, str]:
    """The inputs that no expert sees, person or function, with the reason for each.

    A label is -1 if there is none, and `leaks` alone predict the labels.
    """
    rows = np.arange(0, len(sheet), 1 + len(sheet) // _ROWS_TRIED)
    sheet, labels, found = sheet.take(rows), labels[rows], {}
    of_a_model = _OF_A_MODEL.format("|".join(re.escape(spaced(name)) for name in classes))
    for encoder in codings:
        name, is_category = encoder.column, isinstance(encoder, CategoryEncoder)
        codes = sheet.codes(name)
        most = len(codes) if is_category else _FEW_VALUES
        is_filled = ~sheet.blanks(name)
        if any(_marks_a_class(codes[on], labels[on], most) for on in (slice(None), is_filled)) or (
            name in leaks and _names_the_label(sheet.text(name), labels, classes)
        ):
            found[name] = "it gives the label away"
        elif re.search(of_a_model, spaced(name)):
            found[name] = "a model's output, by its name"
        elif (is_category or codes.max() <= len(classes)) and _holds_answers(
            sheet.take(np.flatnonzero(is_filled)), name, labels[is_filled], classes
        ):
            found[name] = "it seems to hold someone's answers"
    return found


def _marks_a_class(codes: np.ndarray, labels: np.ndarray, most: int) -> bool:
    """Whether up to `most` values are found in the cases of one class, and in no others."""
    totals = np.bincount(codes)
    for label in np.flatnonzero(np.bincount(labels[labels >= 0]) >= _FEWEST_CASES):
        own = np.bincount(codes[labels == label], minlength=len(totals))
        # A value that occurs once belongs to its class by necessity.
        right = np.sort(np.where(own > 1, 2 * own - totals, 0).clip(min=0))[-most:].sum()
        fewer = min(own.sum(), len(codes) - own.sum())
        if fewer >= _FEWEST_CASES and own.sum() - right <= _SLIPS * fewer:
            return True
    return False


def _names_the_label(texts: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> bool:
    words = np.array([f" {spaced(name)} " for name in classes])[labels]
    named = sum(word in f" {spaced(text)} " for word, text in zip(words, texts, strict=True))
    return named >= _MOSTLY * len(texts)


def _holds_answers(filled: Sheet, name: str, labels: np.ndarray, classes: Sequence[str]) -> bool:
    """Classes such as 1 or yes are in any column of flags, so those take further signs."""
    keys, codes = filled.keys(name)
    known = {_meaning(each): place for place, each in enumerate(classes)}
    said = np.array([known.get(_meaning(key), -1) for key in keys])[codes]
    is_named = bool(_OF_AN_ANSWER.search(spaced(name)))
    if not len(said) or np.mean(said >= 0) < _MOSTLY:
        # In another coding, there is a value for each class. `model` may be that of a car.
        return is_named and spaced(name) != "model" and len(keys) - 1 == len(classes)
    if is_named or not all(map(is_numeral, known)):
        return True
    if labels.min() < 0:
        return False
    by_chance = sum(np.mean(said == k) * np.mean(labels == k) for k in np.unique(labels))
    return np.mean(said == labels) - by_chance > _LIKE_AN_ANSWER * (1 - by_chance)


def _meaning(text: str) -> str:
    return str(TRUTH.get(key := canonical(text), key))
