"""The figures whose horizontal axis is a key that the runs vary."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from deferkit.core.errors import require
from deferkit.core.verdict import BASELINES
from deferkit.report.chart import ACCURACY, COVERAGE, Axis, Chart, Line, lines_of
from deferkit.report.comparison import COLUMNS
from deferkit.report.pairing import Pair, changing_with, varied_values
from deferkit.report.runs import Group
from deferkit.report.settings import determines, family, is_number, only, without
from deferkit.report.summary import summarise
from deferkit.report.wording import printable, value_text

ASKED = "against_"  # begins the name of a figure that --x asked for
_REFERENCES = (
    " Grey lines are the model alone, the threshold and the expert alone. Each is the best, "
    "corrected or not, among the runs on its panel's curves."
)
_FLAT = " A flat line in colour is a setting that has no fixed value of this key."


def sweep_charts(groups: Sequence[Group], pairs: Sequence[Pair]) -> list[Chart]:
    """Those that are drawn unasked, if their key varies."""
    has_budgets = any(is_number(group.settings.get("label_budget")) for group in groups)
    answers = {group: group.scores["answers_used"].mean for group in groups if has_budgets}
    fractions = {group: group.settings.get("label_fraction") for group in groups}
    alpha = Axis("fixed_alpha", "α", "number")
    widths = {group.settings.get("model.width") for group in groups} - {None}
    key = "model.width" if len(widths) > 1 else "model.channels"
    width = Axis("width", key.capitalize().replace(".", " "), "size")
    along = _along("model", groups)
    charts = [
        _against("width", groups, key, width),
        Chart(
            "joint_minus_staged",
            "Joint minus staged, against classifier size",
            "Above zero, training the classifier with the rejector beats training it first. "
            "Each difference is between two runs with the same seed.",
            Axis("classifier_parameters", "Classifier parameters", "size"),
            Axis("difference", "Joint − staged (points)"),
            lines_of(
                (only(p.settings, p.settings.keys() - along), p.parameters.mean, p.difference)
                for p in pairs
                if p.parameters.seeds
            ),
            guide="zero",
        ),
        _by_answers(
            Axis("label_fraction", "Label fraction", "size"),
            fractions,
            "The label fraction is the fraction of training and validation cases that the expert "
            "answered.",
        ),
        _against("alpha", groups, "alpha", alpha),
        _against("alpha_coverage", groups, "alpha", alpha, COVERAGE),
        _by_answers(
            Axis("answers_used", "Expert answers used", "size"),
            answers,
            "Each point comes from runs with their own budget or label fraction. Validation "
            "answers count too.",
        ),
    ]
    return [replace(chart, least_points=2) for chart in charts]


def asked_chart(groups: Sequence[Group], key: str, metric: str) -> Chart:
    """`key` is spelt as in an override or in the data frame."""
    key = key.lstrip("+").removesuffix(".name")
    values = varied_values(groups, key, "--x")
    x = Axis(key, printable(key), "size")
    if sum(map(is_number, values)) < 2:
        x = replace(x, scale="name", names=tuple(value_text(key, value) for value in values))
    name = metric.removeprefix("test.")
    y = Axis(metric, printable(metric), "number")
    if name in COLUMNS:
        y = {"system_accuracy": ACCURACY}.get(name, Axis(name, f"{COLUMNS[name]} (%)"))
    chart = _against(ASKED + re.sub(r"\W", "_", key), groups, key, x, y)
    require(
        any(not line.is_flat for line in chart.lines),
        f"--y: no run with {x.label} has a number for '{printable(metric)}'. Give one of "
        f"{', '.join(COLUMNS)}, or a column of deferkit.load_results, such as timings.total.",
    )
    return chart


def _along(key: str, groups: Sequence[Group]) -> set[str]:
    """The keys that change along the axis, and so must not split a line."""
    keys, settings = changing_with(key, groups), [group.settings for group in groups]
    keys |= changing_with("model", groups) if "model" in keys else set()
    # A rejector that grows with the classifier belongs to the same axis.
    rejector = changing_with("rejector", groups)
    follows = family(key) == "model" and all(determines([*keys], k, settings) for k in rejector)
    return keys | rejector if follows else keys


def _against(name: str, groups: Sequence[Group], key: str, x: Axis, y: Axis = ACCURACY) -> Chart:
    along, places = _along(key, groups), list[Any]()
    for group in groups:
        value = group.settings.get(key)
        if x.names and key in group.settings:
            value = value_text(key, value)
        elif not is_number(value):
            places.append((group, group.settings, None))
            continue
        places.append((group, only(group.settings, group.settings.keys() - along), value))
    return _chart(name, "", places, x, y)


def _by_answers(x: Axis, values: dict[Group, Any], caption: str) -> Chart:
    places = [(g, without(g.settings, "labels"), at) for g, at in values.items() if is_number(at)]
    return _chart(x.column, caption, places, x, ACCURACY)


def _chart(name: str, caption: str, places: Sequence[Any], x: Axis, y: Axis) -> Chart:
    """A place is a group, the settings of its line, and its x, which is None for a flat line."""

    def lines(metric: str) -> list[Line]:
        return lines_of(
            (settings, at, summarise(run.metric(metric) for run in group.runs))
            for group, settings, at in places
        )

    own = lines(y.column)
    references = {n: lines(n) for n in (*BASELINES, "expert_accuracy") if y is ACCURACY}
    caption += _FLAT * any(line.is_flat for line in own) + _REFERENCES * bool(references)
    label = x.label[0].lower() + x.label[1:] if x.column != x.label else x.label
    title = f"{y.label.removesuffix(' (%)')} against {label}"
    return Chart(name, title, caption.strip(), x, y, own, references=references)
