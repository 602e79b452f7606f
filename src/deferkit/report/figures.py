"""The figures of what each run recorded: its curves, its classes and its epochs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from deferkit.core.run_folder import METRICS_FILE
from deferkit.report.chart import ACCURACY, COVERAGE, STAGE, Axis, Chart, Line, Point, lines_of
from deferkit.report.layout import comparable_sample
from deferkit.report.runs import Group, Run
from deferkit.report.settings import NOT_OF_THE_BASELINE, Settings, identity, without
from deferkit.report.summary import Summary, summarise
from deferkit.report.wording import counted

_POOLED_BINS = 10
_OF_A_CURVE = ("coverage", "system_accuracy")
_OF_A_BIN = ("predicted", "observed", "cases")
_COLUMNS = ["stage", "epoch", "figure", "value"]
_EPOCH = Axis("epoch", "Epoch", "count")
# Each figure adds about a second to a report, so the rest of metrics.csv is not drawn.
_TITLES = {
    "train_loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_cost": "Validation cost",
}


def run_charts(groups: Sequence[Group]) -> list[Chart]:
    return [
        Chart(
            "coverage",
            "Accuracy against coverage",
            "Coverage is the fraction of cases that the model keeps: at 0 the expert decides them "
            "all, at 100 the policy's own classifier does. A diamond marks the policy as it was "
            "trained. The threshold is an ordinary classifier that defers its least confident "
            "cases first.",
            COVERAGE,
            ACCURACY,
            _coverage_lines(groups),
        ),
        Chart(
            "deferral_by_class",
            "Deferral by class",
            "The fraction of each true class's test cases that went to the expert.",
            Axis("class", "", "category"),
            Axis("deferred_share", "Deferred (%)"),
            lines_of(
                (group.settings, label, summarise(row["deferred_share"] for row in rows))
                for group in groups
                for label, rows in group.rows_by("by_class", "label").items()
            ),
        ),
        Chart(
            "reliability",
            "Reliability of the estimate that the expert is right",
            "On the diagonal, the predicted probability is the true one. Below it, the policy "
            "trusts the expert too much.",
            Axis("predicted", "Predicted probability (%)"),
            Axis("observed", "Expert was right (%)"),
            lines_of(point for group in groups for point in _reliability(group)),
            guide="diagonal",
        ),
    ]


def _coverage_lines(groups: Sequence[Group]) -> list[Line]:
    lines, thresholds = [], dict[Any, Line]()
    for group in groups:
        at: Any = group.scores["coverage"].mean, group.scores["system_accuracy"].mean
        own = _mean_curve(group, "coverage_curve", group.settings)
        lines.append(replace(own, marked=None if None in at else at))
        # Methods that share a classifier share the baseline's curve, which is drawn once.
        name = group.form_of("threshold")
        settings = {**without(group.settings, *NOT_OF_THE_BASELINE), "method": name}
        if name != "threshold":
            settings["corrected_by"] = group.settings.get("method")
        threshold = _mean_curve(group, "threshold_curve", settings)
        if threshold.seeds >= thresholds.get(identity(settings), threshold).seeds:
            thresholds[identity(settings)] = threshold
    return [line for line in (*lines, *thresholds.values()) if line.points]


def _mean_curve(group: Group, key: str, settings: Settings) -> Line:
    known = [sorted(_whole_rows(run.record[key], _OF_A_CURVE)) for run in group.runs]
    curves = [np.array(points).T for points in known if points]
    # Seeds need not share their coverages, so each curve is read off at those of the finest.
    grid = max((coverages for coverages, _ in curves), key=len, default=np.zeros(0))
    readings = np.array([np.interp(grid, x, y, left=np.nan, right=np.nan) for x, y in curves])
    means = [summarise(column[~np.isnan(column)].tolist()) for column in readings.T]
    return Line(settings, list(zip(grid.tolist(), means, strict=True)))


def _reliability(group: Group) -> Iterator[Point]:
    bins = [
        (number, predicted, observed, cases)
        for number, run in enumerate(group.runs)
        if run.record["calibration"] and not run.record["agreement"]
        for predicted, observed, cases in _whole_rows(run.record["calibration"]["bins"], _OF_A_BIN)
        if cases > 0
    ]
    # Seeds need not share their bins either, so these are pooled by tenths, weighted by cases.
    is_pooled = len({each[0] for each in bins}) > 1
    pools = defaultdict(list)
    for place, each in enumerate(bins):
        tenth = min(int(each[1] * _POOLED_BINS), _POOLED_BINS - 1)
        pools[tenth if is_pooled else place].append(each)
    for pool in pools.values():
        run, predicted, observed, cases = np.array(pool).T
        by_run = summarise(np.average(observed, weights=cases * (run == n)) for n in set(run))
        x, y = np.average([predicted, observed], axis=1, weights=cases).tolist()
        yield group.settings, x, replace(by_run, mean=y)


def _whole_rows(rows: list[dict[str, Any]], keys: Sequence[str]) -> list[list[Any]]:
    return [[row[key] for key in keys] for row in rows if None not in row.values()]


def training_charts(groups: Sequence[Group]) -> list[Chart]:
    logged = [g for g in groups if any((run.folder / METRICS_FILE).is_file() for run in g.runs)]
    # The files are far longer than the records, so only those that can be drawn are read.
    sample = comparable_sample([group.settings for group in logged])
    rows = {g: pd.concat(map(_metrics, g.runs)) for g in logged if g.settings in sample}
    lines = {name: lines_of(_by_epoch(rows, name)) for name in _TITLES}
    caption = "A panel for each stage. Settings that share a stage lie on one curve."
    if len(sample) < len(logged):
        caption += (
            f" This figure and its CSV file hold {len(sample)} of "
            f"{counted(len(logged), 'setting')}: name fewer runs to see the others."
        )
    return [
        Chart(name, f"{title} by epoch", caption, _EPOCH, Axis(name, title, "number"), lines[name])
        for name, title in _TITLES.items()
    ]


def _by_epoch(metrics: Mapping[Group, pd.DataFrame], name: str) -> Iterator[Point]:
    """A metric's mean over seeds in each stage, with the stages in the order of training."""
    for group, rows in metrics.items():
        values = rows[rows["figure"] == name].groupby(["stage", "epoch"], sort=False)["value"]
        for (stage, epoch), mean, sd, seeds in values.agg(["mean", "std", "size"]).itertuples():
            summary = Summary(mean, sd if seeds > 1 else None, seeds)
            yield {**group.settings, STAGE: stage}, int(epoch), summary


def _metrics(run: Run) -> pd.DataFrame:
    """The rows of its `metrics.csv` that can be read. A missing or damaged file has none."""
    try:
        rows = pd.read_csv(
            run.folder / METRICS_FILE,
            dtype={"stage": str, "figure": str},
            keep_default_na=False,
            on_bad_lines="skip",
            low_memory=False,
        )[_COLUMNS]
    except (OSError, ValueError, KeyError):
        rows = pd.DataFrame(columns=_COLUMNS)
    for name in ("epoch", "value"):
        rows[name] = pd.to_numeric(rows[name], errors="coerce").astype(float)
    is_whole = np.isfinite(rows["epoch"]) & np.isfinite(rows["value"])
    # A run speaks once for each epoch, even if it logged one again after a restart.
    return rows[is_whole].drop_duplicates(["stage", "epoch", "figure"], keep="last")
