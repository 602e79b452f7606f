"""Everything that a report says, worked out from the runs under some folders."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from deferkit.report import breakdowns, comparison
from deferkit.report.chart import Chart
from deferkit.report.figures import run_charts, training_charts
from deferkit.report.finding import LeftOut, find_runs
from deferkit.report.pairing import pair_joint_with_staged
from deferkit.report.runs import Run, group_runs
from deferkit.report.settings import Settings, telling_keys
from deferkit.report.strategies import strategy_charts, strategy_table
from deferkit.report.sweeps import asked_chart, sweep_charts
from deferkit.report.table import Table, text_of
from deferkit.report.wording import counted, printable


@dataclass(frozen=True)
class Report:
    """`tables` and `charts` hold every kind, also those for which these runs give nothing."""

    tally: str
    settings: list[Settings]
    tables: dict[str, Table]
    charts: list[Chart]
    rules: list[tuple[str, str]]


def gather_report(
    folders: Sequence[Path],
    baseline: str | None = None,
    columns: Sequence[str] = (),
    x: Sequence[str] = (),
    y: str = "system_accuracy",
) -> Report:
    found, left_out = find_runs(folders)
    groups = group_runs(found)
    runs = [run for group in groups for run in group.runs]
    pairs = pair_joint_with_staged(groups)
    settings = [group.settings for group in groups]
    keys, titles = telling_keys(settings), comparison.score_titles(runs, columns)
    tables = [
        comparison.comparison_table(groups, keys, titles),
        comparison.verdict_table(groups, keys),
        comparison.baseline_table(groups, baseline),
        comparison.paired_table(pairs),
        strategy_table(groups),
        comparison.run_table(runs, keys, titles),
        breakdowns.load_table(groups, keys),
        breakdowns.class_table(groups, keys),
        breakdowns.slice_table(groups, keys),
        breakdowns.expert_table(groups, keys),
        breakdowns.label_free_table(runs, keys),
        breakdowns.student_table(groups, keys),
        breakdowns.left_out_table(left_out),
    ]
    charts = [
        *{c.name: c for c in (asked_chart(groups, key, y) for key in x)}.values(),
        *strategy_charts(groups),
        *sweep_charts(groups, pairs),
        *run_charts(groups),
        *training_charts(groups),
    ]
    rules = [
        (printable(run.name), "\n".join(map(printable, str(text).splitlines())))
        for run in runs
        if (text := run.record["distillation"].get("rules"))
    ]
    tally = _tally(runs, len(groups), left_out)
    return Report(tally, settings, {table.name: table for table in tables}, charts, rules)


def _tally(runs: Sequence[Run], settings: int, left_out: Sequence[LeftOut]) -> str:
    tally = f"{counted(len(runs), 'finished run')} of {counted(settings, 'setting')}."
    if not runs:
        tally = "No run has finished."
    if stopped := sum(run.stopped_early for run in runs):
        tally += f" {stopped:,} stopped before the planned epochs."
    if statuses := Counter(run.status for run in left_out):
        tally += f" Left out: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}."
    return tally


def report_text(report: Report) -> str:
    names = "comparison", "label_free", "intervals", "baseline_differences", "strategies"
    tables = [report.tables[name] for name in names]
    return "\n\n".join([*(text_of(table) for table in tables if table.rows), report.tally])
