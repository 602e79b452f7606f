"""The tables by load, class, slice and expert, and those for particular kinds of run."""

from collections.abc import Sequence
from typing import Any

from deferkit.core.records import rare_classes
from deferkit.core.verdict import BASELINES
from deferkit.report.finding import LeftOut
from deferkit.report.runs import Group, Run
from deferkit.report.summary import NO_VALUE, Summary, summaries, summarise
from deferkit.report.table import Cell, Row, Table, mean_cell

_UNITS = (
    "Accuracy in percent or, for a run with costs, the cost of a case. One run shows its 95% "
    "interval, and several their standard deviation. With too few answers, only a range is given."
)
_OF_A_CLASS = {
    "recall": "Team's recall",
    "precision": "Team's precision",
    "classifier_accuracy": "Own classifier's recall",
    "classifier_precision": "Own classifier's precision",
}
_OF_AN_EXPERT = {
    "cases": "Cases",
    "share": "Share",
    "answered_cases": "Answered",
    "accuracy": "Accuracy",
    "accuracy_alone": "Alone",
}


def load_table(groups: Sequence[Group], keys: list[str]) -> Table:
    caption = (
        "The team's result at each rule's own rate, and with a set fraction of the cases reviewed. "
        f"Compare each router with the nearest threshold above it. {_UNITS}"
    )
    table = Table("loads", "How many cases to review", caption, keys)
    shown = None
    for group in groups:
        own, cells, data = _load_row(group, "threshold")
        # A blank row shows that the threshold above is not this router's.
        if _has_figures(cells) or (shown and cells):
            table.add(group.settings, own | cells, data)
            if own | cells == shown:
                table.rows.pop()  # the data keeps every row
            shown = own | cells
        own, cells, data = _load_row(group, "team")
        if _has_figures(cells):
            table.add(group.settings, own | cells, data)
    if any(row["rule"] == "corrected_threshold" for row in table.data):
        table.notes.append("With 0% reviewed, the corrected threshold is the corrected model.")
    return table


def _load_row(group: Group, side: str) -> tuple[Row, dict[str, Cell], dict[str, Any]]:
    """The cells for the rule as it was fitted, those for the set fractions, and their data."""
    if side == "team":
        rule, coverages = side, [run.scores["coverage"] for run in group.runs]
        rate = summarise(1 - kept for kept in coverages if kept is not None)
        results = [group.measure.team(run.record) for run in group.runs]
    else:
        rule, steps = group.form_of(side), group.rows_by("steps", "name")["threshold"]
        rate = summarise(step["deferral_rate"] for step in steps)
        results = [step["result"] for step in steps] or [None]
    result, data = _result(group, results, "at_own_rate")
    own: Row = {"Picked by": BASELINES.get(rule, "Router"), "Own rate (%)": Cell(rate.as_percent())}
    cells, data = {}, {"rule": rule, "own_rate": rate, **data}
    for load, rows in group.rows_by("loads", "load").items():
        cell, figures = _result(group, [row[side] for row in rows], f"at_{load:.0%}")
        cells[f"{load:.0%} reviewed"] = cell
        data |= figures
    return own | {"At own rate": result}, cells, data


def _has_figures(cells: dict[str, Cell]) -> bool:
    return any(cell.text != NO_VALUE for cell in cells.values())


def slice_table(groups: Sequence[Group], keys: list[str]) -> Table:
    caption = f"The test cases by the columns of data.slices. {_UNITS}"
    table = Table("slices", "Slices", caption, keys)
    for group in groups:
        alone = BASELINES[group.form_of("model_alone")]
        alone = alone if group.runs[0].has_model_alone else "Own classifier"
        for (column, value), rows in group.rows_by("slices", "column", "value").items():
            means = summaries(rows, ("cases", "deferred_share", "model_alone"))
            team, figures = _result(group, [row["interval"] for row in rows], "team")
            unreviewed = mean_cell(means["model_alone"], group.most_seeds, group.measure.is_cost)
            cells: Row = {
                "Column": column,
                "Value": value,
                "Cases": Cell(means["cases"].as_count()),
                "Deferred": mean_cell(means["deferred_share"], group.most_seeds),
                "Team": team,
                "With no review": Cell(unreviewed.text, alone),
            }
            data = {"column": column, "value": value, **figures, **means}
            table.add(group.settings, cells, data | {"cases": means["cases"].mean})
    return table


def _result(group: Group, intervals: list[Any], name: str) -> tuple[Cell, dict[str, Any]]:
    mean = summarise(each and each["estimate"] for each in intervals)
    first = intervals[0]
    only = first if len(intervals) == 1 and first and first["low"] is not None else None
    span = group.measure.span(only).replace("%", "") if only else ""
    cell = mean_cell(mean, group.most_seeds, group.measure.is_cost)
    detail = ", ".join(filter(None, (span, cell.detail)))
    cell = Cell(cell.text, detail) if mean.seeds or not span else Cell(span)
    return cell, {name: mean, **{f"{name}_{end}": only and only[end] for end in ("low", "high")}}


def class_table(groups: Sequence[Group], keys: list[str]) -> Table:
    caption = (
        "Accuracy hides these. Recall is the percentage of a class that is caught, and precision "
        "how often that decision is right. If a miss is costly, set cost_matrix."
    )
    table = Table("classes", "Rare classes", caption, keys)
    for group in groups:
        rare = {row["label"] for run in group.runs for row in rare_classes(run.record)}
        for label, rows in group.rows_by("by_class", "label").items():
            means = summaries(rows, ["cases", *_OF_A_CLASS])
            if label in rare and means["recall"].seeds:
                cells = _cells(group, means, {"cases": "Cases", **_OF_A_CLASS})
                data = {"class": label, **means, "cases": means["cases"].mean}
                table.add(group.settings, {"Class": label, **cells}, data)
    return table


def expert_table(groups: Sequence[Group], keys: list[str]) -> Table:
    caption = (
        "The test cases handed to each expert, and their accuracy in percent on those of them that "
        "they answered. Alone is their accuracy on every test case that they answered."
    )
    table = Table("experts", "Each expert's load", caption, keys)
    for group in groups:
        experts = group.rows_by("by_expert", "expert")
        for expert, rows in experts.items() if len(experts) > 1 else ():
            means = summaries(rows, _OF_AN_EXPERT)
            cells = {"Expert": expert, **_cells(group, means, _OF_AN_EXPERT)}
            table.add(group.settings, cells, {"expert_name": expert, **means})
    return table


def _cells(group: Group, means: dict[str, Summary], titles: dict[str, str]) -> Row:
    return {
        titles[name]: Cell(mean.as_count())
        if name.endswith("cases")
        else mean_cell(mean, group.most_seeds)
        for name, mean in means.items()
    }


def label_free_table(runs: Sequence[Run], keys: list[str]) -> Table:
    caption = "Kept is the percentage of the cases that the model decides."
    table = Table("label_free", "Without true labels", caption, keys)
    for run in runs:
        found, apgr = run.record["agreement"], run.scores["apgr"]
        kept, certified = found.get("kept", run.scores["coverage"]), found.get("certified")
        if found:
            result = f"{'' if certified else 'not '}certified: {100 * found['target']:g}% agreement"
        elif run.record["outcomes"]:
            result = "no APGR" if apgr is None else f"APGR {apgr:.3f}"
        else:
            continue
        cells: Row = {"Run": run.name, "Kept": Cell(summarise([kept]).as_percent())}
        data = {"run": run.folder.name, "kept": kept, "apgr": apgr, "certified": certified}
        table.add(run.settings, cells | {"Result": result}, data)
    return table


def student_table(groups: Sequence[Group], keys: list[str]) -> Table:
    table = Table("students", "Students", "The metrics that deferkit distil recorded.", keys)
    for group in groups:
        records = [run.record["distillation"] for run in group.runs]
        for name in dict.fromkeys(name for record in records for name in record):
            values = [record.get(name) for record in records]
            mean = summarise(value for value in values if isinstance(value, int | float))
            if mean.seeds:
                cells = {
                    "Figure": name.replace("_", " "),
                    "Value": mean_cell(mean, group.most_seeds, True),
                }
                table.add(group.settings, cells, {"figure": name, "value": mean})
    return table


def left_out_table(left_out: Sequence[LeftOut]) -> Table:
    table = Table("left_out", "Runs left out", "None of these enters a table or a figure.", [])
    for folder, name, status, reason in left_out:
        mark = Cell(status, kind="bad" if status == "failed" else "unsure")
        data = {"run": folder.name, "status": status, "reason": reason, "folder": str(folder)}
        table.add({}, {"Run": name, "Status": mark, "Reason": reason}, data)
    return table
