"""A column of an expert's answers."""

from collections.abc import Sequence

import numpy as np

from deferkit.core.answers import ABSTAINED, NO_ANSWER
from deferkit.preprocessing.tables.column_encoders import places_among
from deferkit.sheets.labels import ABSTENTIONS, canonical
from deferkit.sheets.sheet import Sheet, listed


def read_answers(
    sheet: Sheet,
    column: str,
    classes: Sequence[str],
    abstentions: Sequence[str] = ABSTENTIONS,
    fix: str = "",
) -> np.ndarray:
    """Each row's position in `classes`, `ABSTAINED`, or `NO_ANSWER` where the cell is blank."""
    fix = fix or f"is none of the classes ({listed(classes)}). Correct it"
    taken = {*map(canonical, classes), ""}
    abstentions = list({*map(canonical, abstentions)} - taken)
    places = places_among([*abstentions, "", *classes], sheet, column)
    problem = (
        f"{fix}, leave the cell blank if the expert was not asked, or list it in data.abstain if "
        "they would not say"
    )
    sheet.refuse(places < 0, column, problem)
    return np.array([*[ABSTAINED] * len(abstentions), NO_ANSWER, *range(len(classes))])[places]
