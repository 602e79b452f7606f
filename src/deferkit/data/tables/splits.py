"""Dividing a table's cases: into splits by id, class, time or a column, and into slices."""

import itertools

import numpy as np

from deferkit.core.errors import require
from deferkit.core.streams import case_keys
from deferkit.data.splitting import stratified_rows
from deferkit.data.tables.entries import Entries
from deferkit.data.tables.table_file import TableFile
from deferkit.preprocessing.tables.column_encoders import places_among, spellings
from deferkit.preprocessing.tables.kinds import judge
from deferkit.sheets.dates import date_text
from deferkit.sheets.labels import in_order
from deferkit.sheets.sheet import Sheet

SPLITS = ("train", "validation", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("validation", "valid", "val", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
_RECENT = 0.8
_MOST_VALUES = 12
_BLANK, _OTHER = "(blank)", "(other)"


def divide(table: TableFile, entries: Entries) -> np.ndarray:
    """Each case's split. One that the table's column lacks is drawn from training.

    A stable split follows from the seed and the case's name alone, whatever other rows there are.
    A stratified one spreads each class evenly.
    """
    sheet, names, is_stable = entries.sheet, entries.names, table.splitting != "stratified"
    shares = table.validation_share, table.test_share
    splits = _named(sheet, table.split) if table.split else np.zeros(len(sheet), np.int64)
    groups = np.arange(len(sheet)) if entries.groups is None else entries.groups
    if is_stable and not (table.group or table.split):
        groups = np.unique(case_keys(names), return_inverse=True)[1]
    first = np.unique(groups, return_index=True)[1]
    strays = splits != splits[first][groups]
    if table.group and strays.any():
        position = int(strays.argmax())
        problem = (
            f"is also the group of row {sheet.row_numbers[first[groups[position]]]}, which is in "
            "another split. Keep each group in one split, or leave out data.group"
        )
        raise sheet.fault(position, table.group, problem)
    # A copy of a training row can test nothing.
    of_group = splits[first]
    np.minimum.at(of_group, groups, splits)
    lacking = [split for split in (1, 2) if split not in of_group and shares[split - 1]]
    free = np.flatnonzero(of_group == 0)
    require(
        len(free) > len(lacking),
        f"{sheet.source} has {len(free)} {'group' if table.group else 'row'}(s) to train on, too "
        "few for training, validation and test cases. Add more.",
    )
    if lacking:
        strata = _commonest_labels(groups, entries.labels)[free]
        wanted = [shares[split - 1] for split in lacking]
        # Where the table itself names the test cases, those stay put anyway.
        if not is_stable or lacking == [1]:
            _, *drawn = stratified_rows(strata, wanted, entries.seed)
        else:
            drawn = _by_lot(entries.lots(names[first[free]]), strata, wanted)
        for split, chosen in zip(lacking, drawn, strict=True):
            of_group[free[chosen]] = split
    return of_group[groups]


def divide_by_time(table: TableFile, entries: Entries) -> tuple[np.ndarray, list[str]]:
    """The latest cases are the test. Equal times stay together, and a group goes by its latest."""
    log, sheet, column = entries.log, entries.sheet, str(table.time)
    of_rows = log.numbers(column) if judge(log, column) == "number" else log.dates(column)
    times = np.full(len(sheet), np.nan)
    np.fmin.at(times, entries.cases, of_rows)
    sheet.refuse(np.isnan(times), column, "needs a time. Fill it in")
    groups = np.arange(len(sheet)) if entries.groups is None else entries.groups
    latest = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(latest, groups, times)
    moments, places, counts = np.unique(latest[groups], return_inverse=True, return_counts=True)
    require(
        len(moments) >= len(SPLITS),
        f"The column {column!r} of {sheet.source} has {len(moments)} different time(s), too few "
        "for training, validation and test cases. Leave out data.time.",
    )
    earlier = np.cumsum(counts)[:-1] / len(times)
    test = 2 + np.abs(earlier[1:] - (1 - table.test_share)).argmin()
    held_out = table.validation_share + table.test_share
    validation = 1 + np.abs(earlier[: test - 1] - (1 - held_out)).argmin()
    splits = np.searchsorted([validation, test], places, side="right")
    tested = times[splits == 2]
    recent = np.mean(tested >= np.sort(times)[-len(tested)])
    warning = (
        f"Only {recent:.0%} of the test cases are among the latest, since a group is held out "
        "whole and the groups span the whole period. The test will not show drift. To see "
        "that, fit again without the groups."
    )
    return splits, [warning] if recent < _RECENT else []


def _by_lot(lots: np.ndarray, labels: np.ndarray, fractions: list[float]) -> list[np.ndarray]:
    """The positions of each held-out split. Only a very small table needs the two corrections."""
    splits = np.searchsorted(1 - np.cumsum(fractions[::-1])[::-1], lots, side="right")
    order = np.argsort(lots)
    # Each class has a case to train on,
    anchors = order[np.unique(labels[order], return_index=True)[1]][: len(lots) - len(fractions)]
    splits[anchors] = 0
    # and no split is empty.
    for split in range(len(fractions), 0, -1):
        if split not in splits:
            spare = order[~np.isin(order, anchors)]
            sizes = np.bincount(splits[spare])
            sizes[0] += sizes[0] > 0
            splits[spare[splits[spare] == sizes.argmax()][-1]] = split
    return [np.flatnonzero(splits == split) for split in range(1, len(fractions) + 1)]


def _named(sheet: Sheet, column: str) -> np.ndarray:
    places = places_among(list(_WORDS), sheet, column)
    sheet.refuse(places < 0, column, "is not a split. Write train, validation or test")
    return np.array(list(_WORDS.values()))[places]


def _commonest_labels(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    classes = labels.max() + 1
    pairs, counts = np.unique(groups * classes + labels, return_counts=True)
    ranked = pairs[np.argsort(-counts, kind="stable")]
    return ranked[np.unique(ranked // classes, return_index=True)[1]] % classes


def sliced(sheet: Sheet, column: str) -> tuple[list[str], np.ndarray]:
    """Many numbers or dates become quarters, and rare categories are put together."""
    counts, names = spellings(sheet, column)
    if len(counts) > _MOST_VALUES and (kind := judge(sheet, column)) in ("number", "date"):
        values = sheet.numbers(column) if kind == "number" else sheet.dates(column)
        cuts = np.unique(np.nanquantile(values, (0.25, 0.5, 0.75), method="lower"))
        texts = [f"{cut:.10g}" if kind == "number" else date_text(cut) for cut in cuts]
        middle = [f"over {low}, up to {high}" for low, high in itertools.pairwise(texts)]
        places = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values))
        return [f"up to {texts[0]}", *middle, f"over {texts[-1]}", _BLANK], places
    commonest = sorted(in_order(counts), key=lambda key: -counts[key])[:_MOST_VALUES]
    kept = [names[key] for key in in_order(commonest)]
    places = places_among(kept, sheet, column)
    return [*(name or _BLANK for name in kept), _OTHER], np.where(places < 0, len(kept), places)
