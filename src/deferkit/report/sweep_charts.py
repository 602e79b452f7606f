"""Figures whose horizontal axis is a key that the runs vary."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from deferkit.report.chart import COVERAGE, TEAM_ACCURACY, Axis, Chart, Line
from deferkit.report.grouping import Group
from deferkit.report.pairing import Pair
from deferkit.report.settings import Settings, determines, family, identity, without
from deferkit.report.summary import Summary

Point = tuple[Settings, Any, Summary]


def capacity_chart(pairs: Sequence[Pair]) -> Chart:
    settings = [pair.settings for pair in pairs]
    keys = {key for each in settings for key in each}
    model_keys = [key for key in keys if family(key) == "model"]
    # A rejector that grows with the classifier belongs to the same axis.
    rejector_follows = all(
        determines(model_keys, key, settings) for key in keys if family(key) == "rejector"
    )
    along = ("model", "rejector") if rejector_follows else ("model",)
    return Chart(
        "joint_minus_staged",
        "Joint minus staged, against classifier size",
        "Above zero, training the classifier with the rejector beats training it first. "
        "Each difference is between two runs with the same seed.",
        Axis("classifier_parameters", "Classifier parameters", "size"),
        Axis("difference", "Joint − staged (points)"),
        _lines(
            (without(pair.settings, *along), pair.parameters, pair.difference)
            for pair in pairs
            if pair.parameters is not None
        ),
        guide="zero",
        least_points=2,
    )


def label_fraction_chart(groups: Sequence[Group]) -> Chart:
    return Chart(
        "label_fraction",
        "Accuracy against label fraction",
        "The label fraction is the fraction of training and validation cases that the expert "
        "answered.",
        Axis("label_fraction", "Label fraction", "size"),
        TEAM_ACCURACY,
        _lines(
            _point(group, "labels", group.settings["label_fraction"])
            for group in groups
            if _has_number(group, "label_fraction")
        ),
        least_points=2,
    )


def alpha_chart(groups: Sequence[Group]) -> Chart:
    return _against_alpha(groups, "alpha", "Accuracy against α", TEAM_ACCURACY)


def alpha_coverage_chart(groups: Sequence[Group]) -> Chart:
    return _against_alpha(groups, "alpha_coverage", "Coverage against α", COVERAGE)


def budget_chart(groups: Sequence[Group]) -> Chart:
    has_budgets = any(_has_number(group, "label_budget") for group in groups)
    return Chart(
        "answers_used",
        "Accuracy against answers used",
        "Each point comes from runs with their own budget or label fraction. Validation answers "
        "count too.",
        Axis("answers_used", "Expert answers used", "size"),
        TEAM_ACCURACY,
        _lines(
            _point(group, "labels", group.answers_used().mean)
            for group in groups
            if has_budgets and group.answers_used().seeds
        ),
        least_points=2,
    )


def _against_alpha(groups: Sequence[Group], name: str, title: str, y: Axis) -> Chart:
    return Chart(
        name,
        title,
        "Flat lines are methods that have no α, or that chose it on validation.",
        Axis("fixed_alpha", "α", "number"),
        y,
        _lines(
            (without(group.settings, "alpha"), group.settings["alpha"], group.score(y.column))
            if _has_number(group, "alpha")
            else (group.settings, None, group.score(y.column))
            for group in groups
        ),
        least_points=2,
    )


def _has_number(group: Group, key: str) -> bool:
    return isinstance(group.settings.get(key), int | float)


def _point(group: Group, along: str, x: float | None) -> Point:
    return without(group.settings, along), x, group.score("system_accuracy")


def _lines(points: Iterable[Point]) -> list[Line]:
    """Join the points that have equal settings."""
    lines: dict[Hashable, Line] = {}
    for settings, x, y in sorted(points, key=lambda point: point[1] or 0):
        if y.seeds:
            lines.setdefault(identity(settings), Line(settings, [])).points.append((x, y))
    return list(lines.values())
