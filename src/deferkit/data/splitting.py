"""Stratified splits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.streams import stream

_RESPLIT_SHARE = 0.1


def check_shares(validation_share: float, test_share: float = 0.0) -> None:
    """Raise unless the fractions are positive and leave some cases for training."""
    require(
        validation_share > 0 and test_share >= 0 and validation_share + test_share < 1,
        f"The validation fraction ({validation_share}) and the test fraction ({test_share}) must "
        "be positive and leave some cases for training.",
    )


def stratified_rows(labels: np.ndarray, shares: Sequence[float], seed: int) -> list[np.ndarray]:
    """Row numbers for training, then for one held-out split for each share.

    Every class is spread evenly over the splits, and a class's first case goes to training.
    """
    generator = stream(seed, "split")
    place = np.empty(len(labels))
    for label in np.unique(labels):
        rows = generator.permutation(np.flatnonzero(labels == label))
        place[rows] = (np.arange(len(rows)) + generator.random()) / len(rows)
        place[rows[0]] = 0
    sizes = [max(1, round(fraction * len(labels))) for fraction in shares]
    require(
        sum(sizes) < len(labels),
        f"{len(labels)} cases are too few to divide into {len(shares) + 1} splits. Add more.",
    )
    cuts = len(labels) - np.cumsum(sizes[::-1])[::-1]
    return [np.sort(part) for part in np.split(np.argsort(place, kind="stable"), cuts)]


def divided(
    cases: Cases, classes: tuple[str, ...], validation_share: float, test_share: float, seed: int
) -> Dataset:
    """A data set whose three splits each hold every class in proportion.

    Args:
        cases: All the cases.
        classes: The classes' names.
        validation_share: The fraction of the cases held out for making choices.
        test_share: The fraction held out for judging the result.
        seed: Fixes the split.
    """
    check_shares(validation_share, test_share)
    rows = stratified_rows(cases.labels, (validation_share, test_share), seed)
    train, validation, test = map(cases.take, rows)
    return Dataset(train, validation, test, classes)


def restricted(dataset: Dataset, covers: Callable[[Cases], np.ndarray], seed: int) -> Dataset:
    """The data set itself if every case is covered, or else a new split of the covered cases."""
    splits = (dataset.train, dataset.validation, dataset.test)
    masks = [covers(cases) for cases in splits]
    if all(mask.all() for mask in masks):
        return dataset
    parts = [cases.take(mask) for cases, mask in zip(splits, masks, strict=True)]
    require(any(map(len, parts)), "The experts have no case in common. Choose others.")
    pooled = Cases(
        np.concatenate([part.ids for part in parts]),
        np.concatenate([part.inputs for part in parts]),
        np.concatenate([part.labels for part in parts]),
    )
    again = divided(pooled, dataset.classes, _RESPLIT_SHARE, _RESPLIT_SHARE, seed)
    require(not dataset.slices, "data.slices needs an expert who covers every case. Remove it.")
    return replace(dataset, train=again.train, validation=again.validation, test=again.test)


def numbered_ids(count: int, prefix: str = "") -> np.ndarray:
    """Ids that count from 0."""
    return np.array([f"{prefix}{number}" for number in range(count)], dtype=object)
