"""Dividing a table's rows: by class, by a column that names the split, or by groups."""

import numpy as np

from deferkit.core.errors import require
from deferkit.data.splitting import stratified_rows
from deferkit.data.tables.targets import require_filled
from deferkit.preprocessing.tables.codings import places_among
from deferkit.sheets.labels import canonical
from deferkit.sheets.sheet import Sheet

SPLITS = ("train", "validation", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("validation", "valid", "val", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}


def divide(
    sheet: Sheet,
    labels: np.ndarray,
    shares: tuple[float, float],
    seed: int,
    split_column: str | None = None,
    group_column: str | None = None,
) -> list[np.ndarray]:
    """The positions of each split's rows. A split that the column lacks is drawn from training."""
    splits = np.zeros(len(sheet), np.int64) if split_column is None else _named(sheet, split_column)
    groups = np.arange(len(sheet)) if group_column is None else _groups(sheet, group_column)
    first = np.unique(groups, return_index=True)[1]
    if group_column is not None and (strays := splits != splits[first][groups]).any():
        position = int(strays.argmax())
        problem = (
            f"is also the group of row {sheet.row_numbers[first[groups[position]]]}, which is in "
            "another split. Keep each group in one split, or leave out data.group"
        )
        raise sheet.fault(position, group_column, problem)
    lacking = [split for split in (1, 2) if split not in splits]
    free = np.flatnonzero(splits[first] == 0)
    require(
        len(free) > len(lacking),
        f"{sheet.source} has {len(free)} {'group' if group_column else 'row'}(s) to train on, too "
        "few for training, validation and test cases. Add more.",
    )
    of_group = splits[first]
    if lacking:
        strata = _commonest_labels(groups, labels)[free]
        _, *drawn = stratified_rows(strata, [shares[split - 1] for split in lacking], seed)
        for split, chosen in zip(lacking, drawn, strict=True):
            of_group[free[chosen]] = split
    return [np.flatnonzero(of_group[groups] == split) for split in range(len(SPLITS))]


def _named(sheet: Sheet, column: str) -> np.ndarray:
    places = places_among(list(_WORDS), sheet, column)
    require_filled(sheet, column, places < 0, "is not a split. Write train, validation or test")
    return np.array(list(_WORDS.values()))[places]


def _groups(sheet: Sheet, column: str) -> np.ndarray:
    values, codes = sheet.distinct(column)
    keys = np.array([canonical(text) for text in values], dtype=object)
    require_filled(sheet, column, (keys == "")[codes], "needs a group. Fill it in")
    return np.unique(keys, return_inverse=True)[1][codes]


def _commonest_labels(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    classes = labels.max() + 1
    pairs, counts = np.unique(groups * classes + labels, return_counts=True)
    ranked = pairs[np.argsort(-counts, kind="stable")]
    return ranked[np.unique(ranked // classes, return_index=True)[1]] % classes
