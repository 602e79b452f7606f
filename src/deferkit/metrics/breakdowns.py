"""Where a team's metric comes from: by coverage, class, slice, expert and confidence."""

from collections.abc import Mapping

import numpy as np

from deferkit.core.answers import ABSTAINED, NO_ANSWER, WRONG
from deferkit.core.cases import KEPT
from deferkit.core.measure import Interval
from deferkit.core.records import (
    RARE,
    Calibration,
    CalibrationBin,
    ClassRow,
    CoveragePoint,
    ExpertRow,
    SliceGap,
    SliceRow,
)
from deferkit.core.task import Costs
from deferkit.metrics.decisions import Decisions, known_mean, value_of
from deferkit.metrics.estimates import FEWEST_ANSWERS, Estimate, estimated
from deferkit.metrics.intervals import (
    Metric,
    difference,
    interval_or_bounds,
    largest_first,
    measure_for,
)

_COVERAGE_STEPS = 40
_CALIBRATION_BINS = 10


def coverage_curve(decisions: Decisions, gain: np.ndarray) -> list[CoveragePoint]:
    """Team accuracy as more and more cases are deferred, largest gain first."""
    count, points = len(gain), []
    loads = np.unique(np.linspace(0, count, _COVERAGE_STEPS + 1).round())[::-1]
    for deferred, assigned in zip(loads, largest_first(gain, loads), strict=True):
        accuracy = decisions.routed(assigned).system_accuracy()
        points.append(CoveragePoint(coverage=1 - deferred / count, system_accuracy=accuracy))
    return points


def curve_arrays(curve: list[CoveragePoint]) -> tuple[np.ndarray, np.ndarray]:
    """The coverages and the accuracies, with NaN for an unknown one."""
    points = np.array([(point["coverage"], point["system_accuracy"]) for point in curve], float)
    return points[:, 0], points[:, 1]


def curve_area(curve: list[CoveragePoint]) -> float | None:
    """By the trapezoid rule, or None if any point is unknown."""
    coverage, accuracy = curve_arrays(curve)
    return None if np.isnan(accuracy).any() else float(np.trapezoid(accuracy, coverage))


def apgr(curve: list[CoveragePoint]) -> float | None:
    """The average performance gap recovered, over deferral rates 0, 0.1, … 1 (Ong et al., 2024)."""
    accuracy = np.interp(np.linspace(0, 1, 11), *curve_arrays(curve))
    gap = accuracy[0] - accuracy[-1]
    if not np.isfinite(accuracy).all() or gap <= 0:
        return None
    return float(np.trapezoid((accuracy - accuracy[-1]) / gap, dx=0.1))


def by_class(decisions: Decisions, classes: tuple[str, ...]) -> list[ClassRow]:
    """Nothing can be said of a class from a router's own log that has no audits."""
    labels, said, predicted = decisions.labels, decisions.team_answers, decisions.predictions
    probability, expert = decisions.review_probability, np.full(len(labels), np.nan)
    if probability is None:
        weights, of_team = np.ones(len(labels)), _weights_of_answers(decisions, len(classes))
        expert = decisions.right_if_asked(decisions.reference)
    elif probability.all() and decisions.reached is None:
        weights = of_team = ((labels >= 0) & (said != NO_ANSWER)) / probability
    else:
        return []

    def total(places: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(places[places >= 0], amounts[places >= 0], len(classes))

    cases, deferred = total(labels, weights), total(labels, weights * (decisions.assigned != KEPT))
    caught, named = total(labels, of_team * (said == labels)), total(said, of_team)
    by_model, guessed = total(labels, weights * (predicted == labels)), total(predicted, weights)
    return [
        ClassRow(
            label=label,
            cases=round(cases[place]),
            deferred_share=_ratio(deferred[place], cases[place]),
            classifier_accuracy=_ratio(by_model[place], cases[place]),
            expert_accuracy=known_mean(expert[labels == place]),
            recall=_ratio(caught[place], cases[place]),
            precision=None if WRONG in said else _ratio(caught[place], named[place]),
            classifier_precision=_ratio(by_model[place], guessed[place]),
        )
        for place, label in enumerate(classes)
    ]


def _weights_of_answers(decisions: Decisions, classes: int) -> np.ndarray:
    """A class's answered deferrals stand for the rest of them. NaN is what nothing stands for."""
    found, labels, deferred = decisions.accuracy(), decisions.labels, decisions.assigned != KEPT
    if found is None or found.value is None:
        return np.full(len(labels), np.nan)
    weights = (1 + found.stands_for) * (decisions.team_answers != NO_ANSWER)
    sent, answered = (np.bincount(labels, deferred * w, classes) for w in (1, weights))
    scale = sent / np.where(answered > 0, answered, np.nan)
    return weights * np.where(deferred, scale[labels], 1)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 and part >= 0 else None


def by_slice(
    decisions: Decisions,
    alone: Decisions,
    slices: Mapping[str, tuple[list[str], np.ndarray]],
    costs: Costs,
    classes: int,
) -> list[SliceRow]:
    """`slices` has each column's values, and the position among them of each case's."""
    rows, measure = [], measure_for(decisions, costs, classes)
    for column, (values, places) in slices.items():
        for place in np.unique(places):
            own = decisions.take(places == place)
            rows.append(
                SliceRow(
                    column=column,
                    value=values[place],
                    **own.scores(costs, classes),
                    deferred_share=1 - own.coverage(),
                    model_alone=value_of(measure(alone.take(places == place))),
                    interval=interval_or_bounds(own, measure),
                )
            )
    return rows


def slice_gaps(
    decisions: Decisions,
    slices: Mapping[str, tuple[list[str], np.ndarray]],
    classes: tuple[str, ...],
) -> list[SliceGap]:
    """Each value of a column against all the others: in deferral rate, errors and a rare class."""
    counts = np.bincount(decisions.labels[decisions.labels >= 0], minlength=len(classes))
    rarest = int(np.where(counts > 0, counts, np.inf).argmin())
    is_rare = counts[rarest] < RARE * counts.mean() and decisions.review_probability is None

    def deferral_rate(part: Decisions) -> Estimate | None:
        return estimated((part.assigned != KEPT) * 1.0, part.assigned)

    def gap(measure: Metric, first: np.ndarray, second: np.ndarray) -> Interval | None:
        if not (first.any() and second.any()):
            return None
        parts = map(decisions.take, (first, second))
        return difference(*(interval_or_bounds(part, measure) for part in parts))

    rows, accuracy = [], Decisions.accuracy
    for column, (values, places) in slices.items():
        present, rare = np.unique(places), (decisions.labels == rarest) & is_rare
        # Of two values, the second's gap is the first's with the sign changed.
        for place in present[:1] if len(present) == 2 else present:
            own = places == place
            rows.append(
                SliceGap(
                    column=column,
                    value=values[place],
                    deferral_rate=gap(deferral_rate, own, ~own),
                    error=gap(accuracy, ~own, own),
                    rare_class=classes[rarest] if is_rare else None,
                    rare_class_misses=gap(accuracy, ~own & rare, own & rare),
                )
            )
    return rows


def by_expert(decisions: Decisions, experts: tuple[str, ...]) -> list[ExpertRow]:
    rows = []
    for position, name in enumerate(experts):
        handed = decisions.assigned == position
        right = decisions.right_if_asked(position)
        rows.append(
            ExpertRow(
                expert=name,
                cases=int(handed.sum()),
                share=float(handed.mean()),
                answered_cases=int((~np.isnan(right[handed])).sum()),
                accuracy=known_mean(right[handed]),
                accuracy_alone=known_mean(right) if decisions.review_probability is None else None,
            )
        )
    return rows


def calibration(decisions: Decisions, expert_confidence: np.ndarray) -> Calibration | None:
    """Ten bins of equal width over every known answer, and their expected calibration error."""
    is_judged = (decisions.answers != NO_ANSWER) & (decisions.labels >= 0)[:, None]
    known = np.nonzero(is_judged & ~np.isnan(expert_confidence))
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
