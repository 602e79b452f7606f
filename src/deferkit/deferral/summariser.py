"""Fitting the summariser, which gives all that the expert model sees of a case.

A case is summarised by calibrated probabilities, and by components of its embedding and its input.
The input is there because a classifier learns to discard what does not bear on the label, such as
brightness, and an expert's errors may depend on just that.
"""

import math
from typing import Any, Protocol

import numpy as np

from deferkit.classifiers.base import outputs_of
from deferkit.core.cases import Cases
from deferkit.core.large_arrays import chunk_by_chunk
from deferkit.core.task import Task
from deferkit.deferral.calibration import fit_correction, temperature
from deferkit.deferral.ledger import Ledger
from deferkit.formulas.arrays import Weights
from deferkit.formulas.expert import DEVIATION

# The leading components set the scale, and only they calibrate the classifier.
_LEADING = 16
_OF_EMBEDDING = 32
# Four directions can separate any two sets out of five kinds of case.
_WITHIN_A_CLASS, _WITHIN_ALL_CLASSES = 4, 256
_CASES_FOR_A_DIRECTION = 10
_MOST_EXPERTS_WITHIN = 16
_SAMPLE_CASES = 4096
_SAMPLE_VALUES = 1 << 24
_BASIS_VALUES = 1 << 21
_CASES_FOR_CORRECTING = 10_000
_LOGITS_FOR_CORRECTING = 1 << 19
# Halfway to white: leading components are likelier to matter, but the others still count.
_WHITENING = 0.5
_MOST_COLUMNS = 128
# A team's weights take memory by the square of their number.
_MOST_COVARIANCES = 1 << 18


class Pool(Protocol):
    """The training cases and then the validation cases, as a `DeferralDataModule` holds them."""

    task: Task
    train: Cases
    validation: Cases
    labels: np.ndarray
    ledger: Ledger
    seed: int


def fit_projections(classifier: Any, train: Cases, pool: Pool) -> Weights:
    """The part of the summariser that gives a case's components. No label or answer is used."""
    values = max(1, math.prod(train.inputs.shape[1:]))
    size = min(_SAMPLE_CASES, max(64, _SAMPLE_VALUES // values))
    sample = train.take(slice(None, None, math.ceil(len(train) / size)))
    embedded, flat = chunk_by_chunk(
        lambda *chunk: outputs_of(classifier, *chunk)[1:], sample.inputs, sample.logits
    )
    fitted = Weights(of_embedding=embedding_components(embedded))
    # A sample weight far beyond those in training must not carry the components away.
    bounded = flat
    if pool.task.stakes:
        bounded = flat.copy()
        bounded[:, pool.task.stakes[0]] = 0
    most = int(
        np.clip((_MOST_COVARIANCES / len(pool.task.experts)) ** 0.5, _LEADING, _MOST_COLUMNS)
    )
    is_table = train.inputs.ndim == 2
    # A narrow table is seen whole through its columns.
    count = _LEADING if is_table and values <= most else min(most, _BASIS_VALUES // values)
    fitted.of_input = _principal_components(bounded, max(_LEADING, count))
    # A text's many features would drown a category's few, so they count as components only.
    flat[:, getattr(pool, "text_features", [])] = 0
    fitted.columns = _columns(flat if is_table else flat[:, :0], most)
    return Weights.of(fitted.flat())


def calibrated(
    projections: Weights, unseen: list[tuple[Cases, np.ndarray, np.ndarray]], keeps_class: bool
) -> tuple[Weights, str]:
    """With a temperature and a correction, and the name of its form.

    `unseen` are the splits that the classifier was not fitted to, with logits and components.
    """
    most = min(_CASES_FOR_CORRECTING, _LOGITS_FOR_CORRECTING // unseen[0][1].shape[1])
    step = math.ceil(sum(len(cases) for cases, *_ in unseen) / most)
    samples = [[part[::step] for part in (cases.labels, *outputs)] for cases, *outputs in unseen]
    labels, logits, components = map(np.concatenate, zip(*samples, strict=True))
    groups = [cases.groups[::step] for cases, *_ in unseen if cases.groups is not None]
    first = temperature(logits, labels)
    views = projections.of_embedding, projections.of_input
    leading = [np.arange(view.basis.shape[1]) < _LEADING for view in views]
    used = np.concatenate([*leading, np.ones(len(projections.columns.places), bool)])
    together = np.concatenate(groups) if groups else None
    correction, factor, name = fit_correction(
        logits / first, components, labels, together, keeps_class, used
    )
    fitted = Weights(correction=correction, temperature=first * factor)
    return Weights.of(projections.flat() | fitted.flat()), name


def embedding_components(embedding: np.ndarray) -> Weights:
    sample = embedding[:: math.ceil(len(embedding) / _SAMPLE_CASES)]
    return _principal_components(sample, _OF_EMBEDDING)


def within_classes(summariser: Weights, components: np.ndarray, pool: Pool) -> Weights:
    """For each class, the directions in which its training cases vary most.

    An expert who knows some kinds of dog and not others differs along these, and along other
    directions for cats. The variances of a class's components sum to 1.
    """
    classes, labels = len(pool.task.classes), pool.train.labels
    count = min(_WITHIN_A_CLASS, _WITHIN_ALL_CLASSES // classes)
    count = count if len(pool.task.experts) <= _MOST_EXPERTS_WITHIN else 0
    basis = np.zeros((classes, components.shape[1], count), np.float32)
    offset = np.zeros((classes, count), np.float32)
    width = components.shape[1] - len(summariser.columns.places)
    for label in range(classes if count else 0):
        own = components[np.flatnonzero(labels == label)[:_SAMPLE_CASES], :width]
        if len(own) >= _CASES_FOR_A_DIRECTION and width:
            found = _principal_components(own, min(count, len(own) // _CASES_FOR_A_DIRECTION), 0)
            basis[label, :width, : found.basis.shape[1]] = found.basis
            offset[label] = found.centre @ basis[label, :width]
    return Weights(basis=basis, offset=offset)


def _principal_components(
    features: np.ndarray, most: int, whitening: float = _WHITENING
) -> Weights:
    """The centre, and a basis scaled so that the leading components' variances sum to 1."""
    from sklearn.utils.extmath import randomized_svd

    centre, count = features.mean(axis=0), min(most, *features.shape)
    if not count:
        return Weights(centre=centre, basis=np.zeros((0, 0), np.float32))
    _, singular, directions = randomized_svd(features - centre, count, n_iter=2, random_state=0)
    deviation = singular / math.sqrt(len(features))
    # Dead units leave directions that hold only rounding error.
    real = deviation > 1e-4 * max(deviation[0], 1e-6)
    deviation, directions = deviation[real], directions[real]
    kept = deviation ** (1 - whitening)
    scales = kept / deviation / max(np.linalg.norm(kept[:_LEADING]), 1e-12)
    return Weights(centre=centre, basis=directions.T * scales)


def _columns(inputs: np.ndarray, most: int) -> Weights:
    """A table's columns that vary most, since principal components blur a rare category.

    Numbers come before flags, and rare flags last.
    """
    lowest, highest = inputs.min(axis=0), inputs.max(axis=0)
    is_flag = ((inputs == lowest) | (inputs == highest)).all(axis=0)
    scale = np.where(is_flag, highest - lowest, inputs.std(axis=0) / DEVIATION)
    spread = (inputs.std(axis=0) / np.maximum(scale, 1e-6)).round(3)
    places = np.sort(np.argsort(-spread, kind="stable")[: min(most, (spread > 0).sum())])
    return Weights(places=places, centre=inputs.mean(axis=0)[places], scale=scale[places])
