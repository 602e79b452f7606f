"""Classes in files: a header that names the points, and a hypothesis in each row."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from deferkit.core.errors import require
from deferkit.finite.comparative.pair import ClassPair
from deferkit.finite.hypotheses import UNDEFINED, UNDEFINED_MARK, HypothesisClass
from deferkit.sheets.header import is_unnamed
from deferkit.sheets.labels import canonical, folded, in_order, is_numeral
from deferkit.sheets.numbers import MISSING
from deferkit.sheets.reading import Sheet, read_sheet
from deferkit.sheets.sheet import listed
from deferkit.sheets.writing import write_csv

_UNDEFINED_MARKS = (UNDEFINED_MARK, "⋆", "∗", "★")
_ROW_NAME_HEADINGS = ("hypothesis", "name", "id")
# Marks of a missing value that would otherwise pass for one more label. `none` can be a real one.
_GAPS = frozenset(MISSING) - {"none"}


def read_pair(source_path: Path, benchmark_path: Path, encoding: str | None = None) -> ClassPair:
    """The two files may order their points differently, and the source's order is kept."""
    source = _read(source_path, encoding)
    benchmark = _read(benchmark_path, encoding, expected=source.names)
    for has, lacks in ((source, benchmark), (benchmark, source)):
        missing = [name for name in has.names if lacks.find(name) is None]
        require(
            not missing,
            f"{has.source} names points that {lacks.source} does not: {listed(missing)}. Start "
            "both files with a header that names the same points. A column that names the rows "
            "must be headed hypothesis.",
        )
    sheets = [source, benchmark.select(source.names)]
    keys = _keys(sheets)
    codes = {key: code for code, key in enumerate(in_order(set(keys.values())))}
    first, second = (HypothesisClass(_table(sheet, codes), source.names) for sheet in sheets)
    # A word is named by its first spelling.
    spellings = {key: key if is_numeral(key) else text for text, key in reversed(keys.items())}
    return ClassPair(first, second, tuple(spellings[key] for key in codes))


def write_pair(pair: ClassPair, source_path: Path, benchmark_path: Path) -> None:
    for hypotheses, path in ((pair.source, source_path), (pair.benchmark, benchmark_path)):
        rows = (
            [UNDEFINED_MARK if label == UNDEFINED else pair.label_name(label) for label in row]
            for row in hypotheses.table.tolist()
        )
        write_csv(path, pair.points, rows)


def _read(path: Path, encoding: str | None, expected: Sequence[str] = ()) -> Sheet:
    sheet = read_sheet(path, expected=expected, encoding=encoding)
    require(
        len(sheet),
        f"{sheet.source} has a header and no hypothesis. Add a row of labels for each hypothesis.",
    )
    sheet.require_whole(sheet.names)
    row_names = [
        name for name in sheet.names if is_unnamed(name) or folded(name) in _ROW_NAME_HEADINGS
    ]
    for name in row_names:
        require(
            len(sheet.distinct(name)[0]) == len(sheet),
            f"The column {name!r} of {sheet.source} repeats a value, so it cannot name the "
            "hypotheses. Give each its own name or, if this is a point, rename the column.",
        )
    points = [name for name in sheet.names if name not in row_names]
    require(points, f"{sheet.source} names hypotheses but no point. Add a column for each point.")
    return sheet.select(points)


def _keys(sheets: Sequence[Sheet]) -> dict[str, str]:
    """The key of each spelling of a label. A stray cell would change every dimension."""
    columns = [(sheet, point) for sheet in sheets for point in sheet.names]
    cells = Counter(text for sheet, point in columns for text in sheet.text(point))
    keys = {text: canonical(text) for text in cells if canonical(text) not in _UNDEFINED_MARKS}

    def refuse(texts: Collection[str], problem: str) -> None:
        for sheet, point in columns:
            sheet.refuse(np.array([text in texts for text in sheet.text(point)]), point, problem)

    if gaps := {text for text in keys if keys[text] in _GAPS}:
        refuse(gaps, f"is not a label. Write {UNDEFINED_MARK} where a hypothesis is undefined")
    numbers = Counter({text: cells[text] for text in keys if is_numeral(keys[text])})
    words = Counter({text: cells[text] for text in keys if text not in numbers})
    if numbers and words:
        rarer, kind = (numbers, "a") if numbers.total() < words.total() else (words, "not a")
        fix = "Use numbers for all labels of both files, or words for all"
        refuse(rarer, f"is {kind} number, unlike most labels. {fix}")
    # The reader takes a row that equals a header of words for a repeated header, and drops it.
    require(
        not {*map(canonical, sheets[0].names)} <= {*map(canonical, words)},
        f"Every point of {sheets[0].source} has the name of a label. Add a header row, or rename "
        "the points.",
    )
    return keys


def _table(sheet: Sheet, codes: dict[str, int]) -> np.ndarray:
    columns = [
        np.array([codes.get(key, UNDEFINED) for key in keys])[rows]
        for keys, rows in map(sheet.keys, sheet.names)
    ]
    return np.column_stack(columns)
