"""Where a team's accuracy comes from: by coverage, by class, by expert and by confidence."""

from dataclasses import replace

import numpy as np

from deferkit.core.answers import ABSTAINED, NO_ANSWER
from deferkit.core.cases import KEPT
from deferkit.core.records import Calibration, CalibrationBin, ClassRow, CoveragePoint, ExpertRow
from deferkit.metrics.decisions import FEWEST_ANSWERS, Decisions, known_mean

_COVERAGE_STEPS = 40
_CALIBRATION_BINS = 10


def coverage_curve(decisions: Decisions, gain: np.ndarray) -> list[CoveragePoint]:
    """Team accuracy as more and more cases are deferred, largest gain first."""
    count, expert = len(gain), gain.argmax(axis=1)
    place = np.argsort(np.argsort(-gain.max(axis=1), kind="stable"))
    points = []
    for deferred in np.unique(np.linspace(0, count, _COVERAGE_STEPS + 1).round())[::-1]:
        assigned = np.where(place < deferred, expert, KEPT)
        accuracy = replace(decisions, assigned=assigned).system_accuracy()
        points.append(CoveragePoint(coverage=1 - deferred / count, system_accuracy=accuracy))
    return points


def by_class(decisions: Decisions, classes: tuple[str, ...]) -> list[ClassRow]:
    deferred = (decisions.assigned != KEPT).astype(float)
    model = decisions.right(decisions.predictions)
    expert = decisions.right(decisions.answers[:, decisions.reference])
    rows = []
    for position, label in enumerate(classes):
        members = decisions.labels == position
        rows.append(
            ClassRow(
                label=label,
                cases=int(members.sum()),
                deferred_share=known_mean(deferred[members]),
                classifier_accuracy=known_mean(model[members]),
                expert_accuracy=known_mean(expert[members]),
            )
        )
    return rows


def by_expert(decisions: Decisions, experts: tuple[str, ...]) -> list[ExpertRow]:
    rows = []
    for position, name in enumerate(experts):
        handed = decisions.assigned == position
        right = decisions.right(decisions.answers[:, position])
        rows.append(
            ExpertRow(
                expert=name,
                cases=int(handed.sum()),
                share=float(handed.mean()),
                answered_cases=int((~np.isnan(right[handed])).sum()),
                accuracy=known_mean(right[handed]),
                accuracy_alone=known_mean(right),
            )
        )
    return rows


def calibration(decisions: Decisions, expert_confidence: np.ndarray) -> Calibration | None:
    """Ten bins of equal width over every known answer, and their expected calibration error."""
    known = np.nonzero((decisions.answers != NO_ANSWER) & ~np.isnan(expert_confidence))
    rows, answers = known[0], decisions.answers[known]
    if len(rows) < FEWEST_ANSWERS:
        return None
    decided = np.where(answers == ABSTAINED, decisions.predictions[rows], answers)
    right, predicted = decided == decisions.labels[rows], expert_confidence[known].astype(float)
    places = np.minimum(predicted * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    bins = [
        CalibrationBin(
            predicted=float(predicted[places == place].mean()),
            observed=float(right[places == place].mean()),
            cases=int((places == place).sum()),
        )
        for place in np.unique(places)
    ]
    gaps = sum(row["cases"] * abs(row["predicted"] - row["observed"]) for row in bins)
    return Calibration(error=gaps / len(right), bins=bins)
