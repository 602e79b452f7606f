"""Rows that are about the same case: in a log by their id, and elsewhere by their content."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from deferkit.sheets.numbers import readings
from deferkit.sheets.sheet import Sheet

# A column that differs within more cases than this describes the answer, and not the case.
_SLIPS = 0.1
_FEWEST_REPEATS = 0.02
_FEWEST_DISTINCT_ROWS = 20
_MOST_ROW_NUMBERS = 2
_IN_MULTIPLES = 0.9


def first_filled(
    sheet: Sheet, column: str, cases: np.ndarray, codes: np.ndarray, fix: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each case's first row with a value, and the rows that have another. Code 0 is a blank.

    Such rows are refused if there is a `fix` to tell.
    """
    order = np.argsort(codes == 0, kind="stable")
    source = order[np.unique(cases[order], return_index=True)[1]]
    strays = np.flatnonzero((codes > 0) & (codes != codes[source[cases]]))
    if len(strays) and fix:
        other = sheet.row_numbers[source[cases[strays[0]]]]
        problem = f"differs from row {other}, which is about the same case. {fix}"
        raise sheet.fault(strays[0], column, problem)
    return source, strays


def one_row_each(
    sheet: Sheet, cases: np.ndarray, columns: Sequence[str], strict: Collection[str]
) -> tuple[Sheet, dict[str, bool]]:
    """A row for each case, with its first filled cell of each of these columns.

    Also the columns that differ within a case, and whether they do so as a rule. A `strict` one
    that differs is refused.
    """
    single, varying = sheet.take(np.unique(cases, return_index=True)[1]), {}
    cells = dict(zip(single.names, single.table.columns, strict=True))
    for column in columns:
        codes = sheet.keys(column)[1]
        fix = "Make them agree" if column in strict else None
        source, strays = first_filled(sheet, column, cases, codes, fix)
        cells[column] = sheet.table[column].take(source)
        if len(strays):
            # A rare flag agrees on most cases merely by being absent, so those do not count.
            filled = np.flatnonzero(codes)
            unusual = filled[codes[filled] != np.bincount(codes[filled]).argmax()]
            telling = np.unique(cases[unusual])
            telling = telling[np.bincount(cases[filled])[telling] > 1]
            varying[column] = len(np.unique(cases[strays])) > _SLIPS * len(telling)
    return replace(single, table=pa.table(cells)), varying


def repeated_rows(
    sheet: Sheet, columns: Sequence[str], labels: np.ndarray, answers: Sequence[str], trains: bool
) -> np.ndarray | None:
    """The first row with the same inputs as each, if more rows repeat than chance explains.

    A model that the table `trains` can learn rows by heart, even if their labels differ at times.
    """
    rows, codes, numberings = np.zeros(len(sheet), dtype=np.int64), [], 0
    most = (1 - _FEWEST_REPEATS) * len(sheet)
    for column in columns:
        own = sheet.codes(column)
        # Such as the number or the time of each answer.
        if own.max() + 1 == len(sheet) and (numberings := numberings + 1) <= _MOST_ROW_NUMBERS:
            continue
        codes.append(own)
        if (rows := _paired(rows, own)).max() + 1 > most:
            return None
    distinct = rows.max() + 1
    if distinct < _FEWEST_DISTINCT_ROWS or (numberings and len(codes) < 2):
        return None
    repeats, kinds = len(sheet) - distinct, _paired(rows, labels - labels.min())
    by_chance, generator = np.zeros_like(rows), np.random.default_rng(0)
    for own in codes:
        by_chance = _paired(by_chance, generator.permutation(own))
    chance, is_varied = (len(sheet) - 1 - by_chance.max()) / repeats, distinct > repeats / 10
    is_one_text = len(codes) == 1 and is_varied and _holds_text(sheet, columns[0])
    is_consistent = kinds.max() + 1 - distinct <= 0.02 * min(distinct, repeats)
    may_differ = trains and is_varied
    if (is_one_text or chance <= 0.2) if is_consistent else (may_differ and chance <= 0.01):
        return np.unique(rows, return_index=True)[1][rows]
    if numberings:
        return None
    return _in_multiples(rows if may_differ else kinds, [*map(sheet.codes, answers), kinds])


def repeats_warning(sheet: Sheet, twins: np.ndarray, split: str | None) -> str:
    later = np.flatnonzero(twins != np.arange(len(twins)))
    first, second = sheet.row_numbers[[twins[later[0]], later[0]]]
    where = f"the earliest split that {split!r} gives any of them" if split else "one split"
    return (
        f"{len(later):,} rows repeat the inputs of an earlier one, such as rows {first} and "
        f"{second}. They are kept in {where}. If there is a row for each answer, name the case's "
        "column with data.id and who answered with data.reviewer."
    )


def _holds_text(sheet: Sheet, column: str) -> bool:
    """Rounded numbers repeat by chance, whether or not the file stores them as text."""
    values = sheet.distinct(column)[0][:_FEWEST_DISTINCT_ROWS]
    return 2 * sum(not readings(value) for value in values) > len(values)


def _in_multiples(kinds: np.ndarray, ties: list[np.ndarray]) -> np.ndarray | None:
    """Rows with few values repeat by chance, but not nearly all in multiples of one number.

    That many rows of a kind, in the order of `ties`, are one case. Other cases may share its
    inputs, as new ones will.
    """
    sizes = np.bincount(kinds)
    factors = np.arange(1, np.median(sizes) + 1, dtype=int)
    copies = factors[(sizes[:, None] % factors == 0).mean(axis=0) > _IN_MULTIPLES].max()
    order, twins = np.lexsort([*ties, kinds]), np.empty_like(kinds)
    places = np.arange(len(kinds))
    twins[order] = order[places - (places - np.repeat(sizes.cumsum() - sizes, sizes)) % copies]
    return twins if copies > 1 else None


def _paired(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.unique(first * (int(second.max()) + 1) + second, return_inverse=True)[1]
