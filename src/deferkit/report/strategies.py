"""Each query strategy's learning curve, and how it compares with that of random queries."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deferkit.report import learning_curves
from deferkit.report.chart import ACCURACY, Axis, Chart, Point, lines_of
from deferkit.report.runs import Group, Run
from deferkit.report.settings import (
    ALL_ANSWERS,
    NOT_OF_THE_BASELINE,
    Settings,
    identity,
    in_order,
    sort_key,
    telling_keys,
    without,
)
from deferkit.report.summary import NO_VALUE, summarise
from deferkit.report.table import Cell, Row, Table, difference_cells

_ANSWERS = Axis("answers_used", "Expert answers", "size")
_EXPERT_MODEL = Axis("expert_model_accuracy", "Expert model is right (%)")
# What stands in place of a ratio, and the note that explains it.
_NO_RATIO = {
    "no reference": "the possible gain needs a run with active=none, no budget and baselines.",
    "no clear gain": "the possible gain is within the noise, so the setting only tests for harm.",
    "no gain": "even all answers lose to the threshold, so the setting only tests for harm.",
}
_SAVING = {"answers": "Answers needed", "random_answers": "Random needs", "ratio": "Ratio"}


@dataclass(frozen=True)
class Curve:
    """A strategy's metric by seed, and then by the number of answers."""

    settings: Settings
    by_seed: dict[Any, dict[float, float]]

    @property
    def budgets(self) -> list[float]:
        # A logarithmic axis has no place for 0.
        return sorted({x for points in self.by_seed.values() for x in points if x > 0})

    def at(self, budgets: Sequence[float], seeds: Sequence[Any]) -> np.ndarray:
        """A row for each seed, with NaN at the budgets that its runs do not span."""
        rows = []
        for seed in seeds:
            answers, values = zip(*sorted(self.by_seed[seed].items()), strict=True)
            row = learning_curves.read_off(budgets, answers, values)
            rows.append(np.where(np.array(budgets) <= answers[-1], row, np.nan))
        return np.array(rows)


def strategy_charts(groups: Sequence[Group]) -> list[Chart]:
    curves = _curves(groups, ACCURACY.column)
    differences = [
        point
        for own, random, seeds in _against_random(curves)
        for point in _points(own, own.at(own.budgets, seeds) - random.at(own.budgets, seeds))
    ]
    charts = [
        Chart(
            "query_rounds",
            "Accuracy against answers, by query strategy",
            "The curves of label_aware are its test scores after each round of queries. Other "
            "methods have a run for each budget. One that stopped early keeps its last score.",
            _ANSWERS,
            ACCURACY,
            lines_of([*_means(curves), *_references(curves, groups)]),
        ),
        Chart(
            "minus_random",
            "Each strategy minus random queries",
            "Each difference is between runs with the same seed. The bands are 95% t intervals, "
            "which may run off the axis when there are few seeds.",
            _ANSWERS,
            Axis("difference", "Strategy − random (points)"),
            lines_of(differences),
            guide="zero",
            band="interval",
        ),
        Chart(
            "expert_model",
            "The expert model against answers",
            "How often the expert model foresees whether the expert is right on a test case.",
            _ANSWERS,
            _EXPERT_MODEL,
            lines_of(_means(_curves(groups, _EXPERT_MODEL.column))),
        ),
    ]
    return [replace(chart, least_points=2, coloured_by="active") for chart in charts]


def strategy_table(groups: Sequence[Group]) -> Table:
    caption = (
        "The area is team accuracy minus that of random queries with the same seed, as a mean over "
        "budgets that double. The possible gain runs from the better threshold to the best "
        "method with all answers. Both are in points: mean ± standard deviation. The answers "
        "needed bring the mean curve to 90% of that gain, and a ratio above 1 is a saving. A curve "
        'that needs "over" its largest budget never got there.'
    )
    pairs = list(_against_random(_curves(groups, ACCURACY.column)))
    keys = in_order({"active", *telling_keys([own.settings for own, _, _ in pairs])})
    table = Table("strategies", "Query strategies against random", caption, keys)
    for own, random, seeds in sorted(pairs, key=lambda pair: sort_key(pair[0].settings, keys)):
        every = sorted({*own.budgets, *random.budgets})
        gaps = np.isnan(own.at(every, seeds) - random.at(every, seeds)).any(axis=0)
        budgets = np.array(every)[~gaps].tolist()
        if not budgets:
            continue
        doubling = learning_curves.doubling_budgets(budgets[0], budgets[-1])
        area = learning_curves.area(own.at(doubling, seeds), random.at(doubling, seeds))
        cells, data = difference_cells("Area", "area", area)
        cells["Budgets"] = Cell(f"{doubling[0]:,.0f} to {doubling[-1]:,.0f}")
        data |= {"seeds": len(seeds), "least_budget": doubling[0], "most_budget": doubling[-1]}
        more_cells, more_data = _saving(own, random, budgets, _best(own, groups, seeds))
        table.add(own.settings, cells | more_cells, data | more_data)
    ratios = {row["Ratio"].text for row in table.rows}
    table.notes.extend(f"{k.capitalize()}: {note}" for k, note in _NO_RATIO.items() if k in ratios)
    return table


def _saving(
    own: Curve, random: Curve, budgets: list[float], whole: list[Run]
) -> tuple[Row, dict[str, Any]]:
    """`whole` are the runs with all answers."""
    names = Group({}, whole).better("threshold") if whole else "threshold", ACCURACY.column
    threshold, best = ([run.scores[name] for run in whole] for name in names)
    gain, saving = learning_curves.possible_gain(threshold, best), None
    if seeds := [run.seed for run in whole]:
        curves = own.at(budgets, seeds), random.at(budgets, seeds)
        saving = learning_curves.answers_saved(budgets, *curves, threshold, best)
    shown, data = difference_cells("Possible gain", "possible_gain", gain)
    cells = {"Possible gain": shown["Possible gain"]}
    for name, title in _SAVING.items():
        bounds = getattr(saving, name, learning_curves.Bounds(np.inf, np.inf))
        text = bounds.text(".1f" if name == "ratio" else ",.0f") if saving else NO_VALUE
        cells[title] = Cell(text)
        # A value that is unknown or unbounded is left empty.
        data |= {f"{name}_{end}": x if x < np.inf else None for end, x in bounds._asdict().items()}
    if saving is None:
        reason = "no gain" if gain.sign else "no clear gain"
        cells["Ratio"] = Cell(reason if whole else "no reference")
    return cells, data


def _curves(groups: Sequence[Group], metric: str) -> list[Curve]:
    alike = defaultdict(list)
    for group in sorted(groups, key=_budget):
        if group.settings.get("active", "none") != "none":
            alike[identity(without(group.settings, "labels"))].append(group)
    curves = [_curve(members, metric) for members in alike.values()]
    return [curve for curve in curves if curve.budgets]


def _curve(members: list[Group], metric: str) -> Curve:
    """From the rounds of the largest budget if they have the metric, or else from every budget."""
    has_rounds = any(len(_rounds(run, metric)) > 1 for run in members[-1].runs)
    by_seed: dict[Any, dict[float, float]] = defaultdict(dict)
    for group in members[-1:] if has_rounds else members:
        for run in group.runs:
            rounds = _rounds(run, metric)
            last = rounds[max(rounds)] if rounds else run.scores.get(metric)
            if last is not None:
                # A strategy that stopped early would have done the same with its whole budget.
                by_seed[run.seed] |= {_budget(group): last, **(rounds if has_rounds else {})}
    return Curve(without(members[-1].settings, "labels"), dict(by_seed))


def _budget(group: Group) -> float:
    budget = group.settings.get("label_budget")
    return budget if isinstance(budget, int | float) else group.scores["answers_used"].mean or 0


def _rounds(run: Run, metric: str) -> dict[float, float]:
    points = [(row["answers_used"], row.get(metric)) for row in run.record["rounds"]]
    return dict(point for point in points if None not in point)


def _means(curves: Sequence[Curve]) -> Iterator[Point]:
    for curve in curves:
        yield from _points(curve, curve.at(curve.budgets, list(curve.by_seed)))


def _points(curve: Curve, by_seed: np.ndarray) -> Iterator[Point]:
    for budget, column in zip(curve.budgets, by_seed.T, strict=True):
        yield curve.settings, budget, summarise(column[~np.isnan(column)].tolist())


def _against_random(curves: Sequence[Curve]) -> Iterator[tuple[Curve, Curve, list[Any]]]:
    """Each other strategy, random queries in the same setting, and the seeds that both have."""
    randoms = defaultdict(list)
    for curve in curves:
        if curve.settings["active"] == "random":
            randoms[_setting(curve.settings)].append(curve)
    for own in curves:
        rivals = randoms[_setting(own.settings)]
        if rivals and own not in rivals:
            # If keys such as active.batch vary, the one that has the same values.
            shared = [len(identity(own.settings) & identity(each.settings)) for each in rivals]
            random = rivals[shared.index(max(shared))]
            seeds = [seed for seed in own.by_seed if seed in random.by_seed]
            if seeds:
                yield own, random, seeds


def _setting(settings: Settings, *apart: str) -> frozenset[tuple[str, Any]]:
    return identity(without(settings, "active", "labels", *apart))


def _has_all_answers(group: Group) -> bool:
    return group.settings.get("active") == "none" and group.settings.get("label_fraction") == 1


def _references(curves: Sequence[Curve], groups: Sequence[Group]) -> Iterator[Point]:
    """Flat lines. Chosen answers bias the threshold, so it comes from all or from random ones."""
    wanted = {_setting(curve.settings) for curve in curves}
    lines = {}
    for group in sorted(groups, key=lambda group: (_has_all_answers(group), _budget(group))):
        setting = _setting(group.settings)
        if _has_all_answers(group):
            lines[setting, ALL_ANSWERS] = group, ACCURACY.column
        if _has_all_answers(group) or group.settings.get("active") == "random":
            lines[setting, "threshold"] = group, group.better("threshold")
    for (setting, kind), (group, metric) in lines.items():
        if setting in wanted:
            name = kind if kind == ALL_ANSWERS else metric
            settings = {**without(group.settings, "active", "labels"), "active": name}
            # Their bands would grey out the whole panel.
            yield settings, None, replace(group.scores[metric], spread=None)


def _best(curve: Curve, groups: Sequence[Group], seeds: Sequence[Any]) -> list[Run]:
    """The runs of the method that does best with all answers, on this problem and classifier."""
    problem = _setting(curve.settings, *NOT_OF_THE_BASELINE)
    rivals = [
        group
        for group in filter(_has_all_answers, groups)
        if _setting(group.settings, *NOT_OF_THE_BASELINE) == problem
    ]
    best = max(rivals, key=lambda group: group.scores[ACCURACY.column].mean or 0, default=None)
    return [
        run
        for run in (best.runs if best else ())
        if run.seed in seeds and None not in (run.scores["threshold"], run.scores[ACCURACY.column])
    ]
