"""A table's ids, labels and recorded answers."""

import numpy as np

from deferkit.core.cases import NO_ANSWER
from deferkit.core.errors import require
from deferkit.preprocessing.tables.codings import places_among, spellings
from deferkit.sheets.labels import canonical, in_order
from deferkit.sheets.limits import MAX_CLASSES
from deferkit.sheets.sheet import Sheet, listed

# What a spreadsheet leaves of a long id when it has taken it for a number.
_ROUNDED_ID = "E+"


def read_ids(sheet: Sheet, column: str | None) -> np.ndarray:
    """Without a column, the cases are numbered from 1."""
    if column is None:
        return np.array([str(number) for number in range(1, len(sheet) + 1)], dtype=object)
    ids = sheet.text(column)
    require_filled(sheet, column, ids == "", "needs an id. Give each case its own")
    first: dict[str, int] = {}
    for position, case in enumerate(ids):
        if first.setdefault(case, position) != position:
            fix = "Give each case its own id"
            if _ROUNDED_ID in case:
                fix = "A spreadsheet seems to have rounded the ids: export them again as text"
            problem = f"is also the id of row {sheet.row_numbers[first[case]]}. {fix}"
            raise sheet.fault(position, column, problem)
    return ids


def read_classes(sheet: Sheet, column: str) -> tuple[str, ...]:
    """Each class under its commonest spelling. This may be given just the first rows."""
    _, names = spellings(sheet, column)
    names.pop("", None)
    require(
        len(names) <= MAX_CLASSES,
        f"The column {column!r} of {sheet.source} has over {MAX_CLASSES:,} different labels, "
        "which is the limit on classes. Check that data.label names the column of classes.",
    )
    return tuple(names[key] for key in in_order(names))


def read_labels(sheet: Sheet, column: str, classes: tuple[str, ...]) -> np.ndarray:
    """Each row's position in `classes`. Raises if a label is blank, or there is only one class."""
    labels = places_among(classes, sheet, column)
    require_filled(sheet, column, labels < 0, "needs a label. Fill it in, or delete the row")
    require(
        len(classes) > 1,
        f"The column {column!r} of {sheet.source} has only one class ({classes[0]!r}). Add cases "
        "of another class, or check data.label.",
    )
    return labels


def read_answers(sheet: Sheet, column: str, classes: tuple[str, ...]) -> np.ndarray:
    """Each row's position in `classes`, or `NO_ANSWER` where the cell is blank."""
    places = places_among((*classes, ""), sheet, column)
    if (unknown := places < 0).any():
        problem = (
            f"is none of the classes ({listed(classes)}). Correct it, or leave the cell blank if "
            "the expert was not asked"
        )
        raise sheet.fault(int(unknown.argmax()), column, problem)
    return np.where(places == len(classes), NO_ANSWER, places)


def doubts_about_classes(
    sheet: Sheet, column: str, classes: tuple[str, ...], labels: np.ndarray
) -> list[str]:
    """A class with one case is often a misspelling, and `1.1` and `1.10` may be two codes."""
    doubts = []
    alone = np.flatnonzero(np.bincount(labels)[labels] == 1)
    if len(alone):
        named = [f"{classes[labels[at]]!r} (row {sheet.row_numbers[at]})" for at in alone]
        doubts.append(f"These classes have one case each: {listed(named, 5)}. Are they misspelt?")
    values = set(sheet.distinct(column)[0])
    for text in sorted(values):
        if "." in (key := canonical(text)) and key in values and text.startswith(f"{key}0"):
            doubts.append(f"The labels {key!r} and {text!r} are read as one class.")
    return doubts


def require_filled(sheet: Sheet, column: str, blank: np.ndarray, problem: str) -> None:
    """Raise, naming the first cell that `blank` marks, if there is one."""
    if blank.any():
        raise sheet.fault(int(blank.argmax()), column, problem)
