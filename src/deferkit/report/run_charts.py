"""Figures from the curves and breakdowns inside each record, averaged over seeds."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from deferkit.core.records import CalibrationBin
from deferkit.report.chart import COVERAGE, TEAM_ACCURACY, Axis, Chart, Line, Points
from deferkit.report.finding import Run
from deferkit.report.grouping import Group
from deferkit.report.settings import identity, without
from deferkit.report.summary import Summary, summarise

_POOLED_BINS = 10
_NOT_OF_THE_BASELINE = (
    "method",
    "loss",
    "alpha",
    "rejector",
    "active",
    "labels",
    "post_hoc_fee",
    "student",
)


def coverage_chart(groups: Sequence[Group]) -> Chart:
    lines = [
        Line(group.settings, points, _working_point(group))
        for group in groups
        if (points := _coverage_points(group, "coverage_curve"))
    ]
    # Methods that share a classifier share the baseline's curve, which is drawn once.
    baselines = {}
    for group in groups:
        if points := _coverage_points(group, "threshold_curve"):
            settings = {**without(group.settings, *_NOT_OF_THE_BASELINE), "method": "threshold"}
            baselines[identity(settings)] = Line(settings, points)
    return Chart(
        "coverage",
        "Accuracy against coverage",
        "Coverage is the fraction of cases that the model keeps: at 0 the expert decides them all, "
        "at 100 the policy's own classifier does. A diamond marks the policy as it was trained. "
        "The threshold is an ordinary classifier that defers its least confident cases first.",
        COVERAGE,
        TEAM_ACCURACY,
        [*lines, *baselines.values()],
    )


def class_chart(groups: Sequence[Group]) -> Chart:
    return Chart(
        "deferral_by_class",
        "Deferral by class",
        "The fraction of each true class's test cases that went to the expert.",
        Axis("class", "", "category"),
        Axis("deferred_share", "Deferred (%)"),
        _lines(groups, lambda group: _row_means(group, "by_class", "label", "deferred_share")),
    )


def rounds_chart(groups: Sequence[Group]) -> Chart:
    # The first release stored label_aware's curve in the records of every method.
    own_curves = [group for group in groups if group.settings.get("method") == "label_aware"]
    return Chart(
        "query_rounds",
        "Accuracy against answers used, round by round",
        "The test score of label_aware after each round of the query loop, computed afterwards.",
        Axis("answers_used", "Expert answers used", "number"),
        TEAM_ACCURACY,
        _lines(own_curves, _round_points),
    )


def reliability_chart(groups: Sequence[Group]) -> Chart:
    return Chart(
        "reliability",
        "Reliability of the estimate that the expert is right",
        "On the diagonal, the predicted probability is the true one. Below it, the policy trusts "
        "the expert too much.",
        Axis("predicted", "Predicted probability (%)"),
        Axis("observed", "Expert was right (%)"),
        _lines(groups, _reliability_points),
        guide="diagonal",
    )


def _lines(groups: Sequence[Group], points_of: Callable[[Group], Points]) -> list[Line]:
    return [Line(group.settings, points) for group in groups if (points := points_of(group))]


def _row_means(group: Group, section: str, x_key: str, y_key: str) -> Points:
    means = [
        (x, summarise(row[y_key] for row in rows))
        for x, rows in group.rows_by(section, x_key).items()
    ]
    return [(x, y) for x, y in means if x is not None and y.seeds]


def _round_points(group: Group) -> Points:
    points = _row_means(group, "rounds", "answers_used", "system_accuracy")
    return sorted(points, key=lambda point: point[0])


def _working_point(group: Group) -> tuple[float, float] | None:
    coverage, accuracy = group.score("coverage").mean, group.score("system_accuracy").mean
    return None if coverage is None or accuracy is None else (coverage, accuracy)


def _coverage_points(group: Group, key: str) -> Points:
    curves = [np.array(curve).T for run in group.runs if (curve := _coverage_curve(run, key))]
    if not curves:
        return []
    # Seeds need not share their coverages, so each curve is read off at those of the finest.
    grid = max((coverages for coverages, _ in curves), key=len)
    readings = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    return [
        (coverage, summarise(column[~np.isnan(column)].tolist()))
        for coverage, column in zip(grid.tolist(), readings.T, strict=True)
    ]


def _coverage_curve(run: Run, key: str) -> list[tuple[float, float]]:
    return sorted(
        (point["coverage"], point["system_accuracy"])
        for point in cast(Any, run.record)[key]
        if point["coverage"] is not None and point["system_accuracy"] is not None
    )


def _reliability_points(group: Group) -> Points:
    runs = [bins for run in group.runs if (bins := _filled_bins(run))]
    if len(runs) == 1:
        return [(each["predicted"], summarise([each["observed"]])) for each in runs[0]]
    # Seeds need not share their bins either, so these are pooled by tenths, weighted by cases.
    tenths: dict[int, dict[int, list[CalibrationBin]]] = defaultdict(lambda: defaultdict(list))
    for position, bins in enumerate(runs):
        for each in bins:
            tenth = min(int(each["predicted"] * _POOLED_BINS), _POOLED_BINS - 1)
            tenths[tenth][position].append(each)
    return [_pooled(list(tenths[tenth].values())) for tenth in sorted(tenths)]


def _filled_bins(run: Run) -> list[CalibrationBin]:
    calibration = run.record["calibration"]
    bins = calibration["bins"] if calibration else []
    filled = [each for each in bins if None not in each.values() and each["cases"] > 0]
    return sorted(filled, key=lambda each: each["predicted"])


def _pooled(bins_by_run: Sequence[Sequence[CalibrationBin]]) -> tuple[float, Summary]:
    predicted, observed = _weighted_means([each for bins in bins_by_run for each in bins])
    over_seeds = summarise(_weighted_means(bins)[1] for bins in bins_by_run)
    return predicted, Summary(observed, over_seeds.spread, over_seeds.seeds)


def _weighted_means(bins: Sequence[CalibrationBin]) -> tuple[float, float]:
    cases = sum(each["cases"] for each in bins)
    return (
        sum(each["predicted"] * each["cases"] for each in bins) / cases,
        sum(each["observed"] * each["cases"] for each in bins) / cases,
    )
