"""Warnings about a table that can be used, but may not be what its owner thinks."""

import numpy as np

from deferkit.data.tables.rows import Rows
from deferkit.sheets.reading import Sheet
from deferkit.sheets.sheet import listed
from deferkit.sheets.text_encoding import is_code_page


def repeats_warning(sheet: Sheet, twins: np.ndarray, share_a_split: bool) -> str:
    later = np.flatnonzero(twins != np.arange(len(twins)))
    first, second = sheet.row_numbers[[twins[later[0]], later[0]]]
    effect = "They are kept in one split" if share_a_split else "That flatters the test figures"
    return (
        f"{len(later):,} rows repeat the inputs of an earlier one, such as rows {first} and "
        f"{second}. {effect}. If there is a row for each answer, name the case's column with "
        "data.id and who answered with data.reviewer."
    )


def guessed_encoding(sheet: Sheet) -> list[str]:
    """Code pages can seldom be told apart for sure, so the reader is shown what came of it."""
    texts = (text for name in sheet.names for text in (name, *sheet.distinct(name)[0]))
    example = is_code_page(sheet.encoding) and next((t for t in texts if not t.isascii()), "")
    warning = (
        f"{sheet.source} is not UTF-8, and was read as {sheet.encoding}. If {str(example)[:60]!r} "
        "looks wrong, name its encoding, as in data.encoding=cp1250."
    )
    return [warning] * bool(example)


def untrained(rows: Rows) -> list[str]:
    absent = np.setdiff1d(rows.labels, rows.labels[rows.train])
    names = listed([rows.classes[label] for label in absent])
    return [f"No training case has these classes, so they cannot be learnt: {names}."] * bool(names)
