"""A table's ids, labels and recorded answers."""

import re
from collections.abc import Sequence

import numpy as np

from deferkit.core.errors import UserError, require
from deferkit.preprocessing.tables.answer_columns import read_answers
from deferkit.preprocessing.tables.column_encoders import case_pairs, spellings
from deferkit.sheets.ids import ids_in
from deferkit.sheets.labels import TRUTH, Names, canonical, in_order, is_numeral
from deferkit.sheets.limits import MAX_CLASSES
from deferkit.sheets.sheet import Sheet, listed

# What a spreadsheet leaves of a long id when it has taken it for a number.
_ROUNDED_ID = "E+"
# A spelling in under this fraction of the rows is a slip, and is merged without a word.
_STRAYS = 0.05
_PENDING = ("pending", "tbd", "unknown", "not known", "not yet known", "not known yet", "?", "n/a")
_SEVERAL = re.compile(r"""(\{.*)?\[["'].*["'],? ?["'].*["']\]\}?""")
_RIGHT = "1", "right", "correct", *(word for word in TRUTH if TRUTH[word])
_WRONG = "0", "wrong", "incorrect", *(word for word in TRUTH if not TRUTH[word])


def read_case_ids(sheet: Sheet, columns: Sequence[str], may_repeat: bool = False) -> np.ndarray:
    """Without a column, the rows are numbered from 1. Several columns are joined."""
    if not columns:
        return np.array([str(number) for number in range(1, len(sheet) + 1)], dtype=object)
    ids = ids_in(sheet, columns)
    sheet.refuse(ids == "", columns[0], "needs an id. Give each case its own")
    first: dict[str, int] = {}
    for position, case in enumerate(ids):
        if first.setdefault(case, position) != position:
            if _ROUNDED_ID in case and len(columns) == 1:
                fix = "A spreadsheet seems to have rounded the ids: export them again as text"
            elif may_repeat:
                continue
            else:
                fix = (
                    "Give each case its own id or, if there is a row for each answer, name the "
                    "column of who answered with data.reviewer"
                )
            problem = f"is also the id of row {sheet.row_numbers[first[case]]}. {fix}"
            raise sheet.fault(position, columns[0], problem)
    return ids


def read_classes(sheet: Sheet, column: str, label_case: str | None = "same") -> tuple[str, ...]:
    """Each class under its commonest spelling. This may be given just the first rows."""
    texts = {*sheet.distinct(column)[0]}
    # 1.1 and 1.10 may be one number, or two sections of a rule book.
    codes = {
        k for t in texts if "." in (k := canonical(t)) and k in texts and t.startswith(f"{k}0")
    }
    if label_case is None and (pairs := sorted(case_pairs(sheet, column) | codes)):
        both = [text for text in sheet.distinct(column)[0] if canonical(text) == pairs[0]]
        raise UserError(
            f"The labels {both[0]!r} and {both[1]!r} in the column {column!r} are both in use. If "
            "they are two classes, set data.label_case=distinct, and if one, data.label_case=same."
        )
    apart = codes | {canonical(text) for text in texts if not is_numeral(text)}
    _, names = spellings(sheet, column, apart if label_case == "distinct" else ())
    names.pop("", None)
    require(
        len(names) <= MAX_CLASSES,
        f"The column {column!r} of {sheet.source} has over {MAX_CLASSES:,} different labels, "
        "which is the limit on classes. Check that data.label names the column of classes.",
    )
    return tuple(names[key] for key in in_order(names))


def guess_pending(
    sheet: Sheet, classes: Sequence[str], answers: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The labels that seem to mean "not known yet", and a warning if there are any."""
    guessed = [name for name in classes if answers and canonical(name) in _PENDING]
    # A word that an expert also gives as an answer is a class like any other.
    for column in answers:
        guessed = [name for name in guessed if canonical(name) not in sheet.keys(column)[0]]
    warning = (
        f"The label {listed([*map(repr, guessed)])} is taken to mean that the outcome is not known "
        "yet, since no expert gives it. If it is a class, set data.pending=[]."
    )
    return guessed, [warning] if guessed else []


def read_grades(sheet: Sheet, column: str, who: str, abstentions: Sequence[str] = ()) -> np.ndarray:
    """1 where the column says right and 0 where wrong, or else `NO_ANSWER` or `ABSTAINED`."""
    fix = f"does not say whether {who} was right. Write yes or no"
    places = read_answers(sheet, column, _RIGHT + _WRONG, abstentions, fix)
    return np.where(places < 0, places, places < len(_RIGHT))


def check_classes(
    sheet: Sheet, column: str, classes: tuple[str, ...], labels: np.ndarray
) -> list[str]:
    """Warnings: a class with one case is often misspelt, and letter case may matter."""
    require(
        len(np.unique(labels)) > 1,
        f"The column {column!r} of {sheet.source} has only one class "
        f"({classes[labels[0]]!r}). Add cases of another class, or check data.label.",
    )
    doubts = []
    alone = np.flatnonzero(np.bincount(labels)[labels] == 1)
    if len(alone):
        named = [f"{classes[labels[at]]!r} (row {sheet.row_numbers[at]})" for at in alone]
        doubts.append(f"These classes have one case each: {listed(named, 5)}. Are they misspelt?")
    # doccano joins a case's labels with a hash sign.
    joined = [bool(_SEVERAL.fullmatch(c)) or {c} != {*c.split("#")} <= {*classes} for c in classes]
    problem = "lists several choices. Keep one, or give the combination a name of its own"
    sheet.refuse(np.array(joined)[labels], column, problem)
    texts, codes = sheet.distinct(column)
    places = Names(classes)
    for text, count in zip(texts, np.bincount(codes), strict=True):
        name = classes[place] if (place := places.find(text)) is not None else text
        if text != name and text.lower() == name.lower() and count > _STRAYS * len(sheet):
            doubts.append(
                f"The labels {text!r} and {name!r} are read as one class. If they are two, set "
                "data.label_case=distinct."
            )
    return doubts
