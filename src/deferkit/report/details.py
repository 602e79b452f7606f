"""The tables of experts, students and single runs."""

from collections.abc import Sequence
from typing import Any

from deferkit.report.comparison import interval_data, share_cell
from deferkit.report.epochs import epochs_data, epochs_text, stopped_early
from deferkit.report.finding import LeftOut
from deferkit.report.grouping import Group
from deferkit.report.scores import BASELINE_SCORES, SIDE_SCORES, TEST_SCORES, score_of, score_titles
from deferkit.report.summary import summarise
from deferkit.report.table import Cell, Table, text_cell
from deferkit.report.wording import count_text, number_text, percent, printable, value_text

_EXPERT_FIGURES = ("cases", "share", "answered_cases", "accuracy", "accuracy_alone")


def expert_table(groups: Sequence[Group], keys: Sequence[str]) -> Table:
    table = Table(
        "experts",
        "Each expert's load",
        "The test cases handed to each expert, and their accuracy in percent on those of them that "
        "they answered. Alone is their accuracy on every test case that they answered.",
    )
    for group in groups:
        experts = group.rows_by("by_expert", "expert")
        if len(experts) < 2:
            continue
        for expert, rows in experts.items():
            means = {name: summarise(row[name] for row in rows) for name in _EXPERT_FIGURES}
            cells = {
                "Expert": text_cell(expert),
                "Cases": Cell(count_text(means["cases"])),
                "Share": share_cell(means["share"], len(group.runs)),
                "Answered": Cell(count_text(means["answered_cases"])),
                "Accuracy": share_cell(means["accuracy"], len(group.runs)),
                "Alone": share_cell(means["accuracy_alone"], len(group.runs)),
            }
            data = {"expert_name": expert}
            for name, summary in means.items():
                data |= summary.columns(name)
            table.add(group.settings, keys, cells, data)
    return table


def label_free_table(groups: Sequence[Group], keys: Sequence[str]) -> Table:
    table = Table(
        "label_free",
        "Without true labels",
        "With agreement, every accuracy in this report is agreement with the expert, on the "
        "certificate's own sample. Kept is in percent.",
    )
    for run in (run for group in groups for run in group.runs):
        if (found := run.record["agreement"]) or run.record["outcomes"]:
            kept, apgr = found.get("kept", score_of(run, "coverage")), run.record["test"]["apgr"]  # type: ignore[index]
            result = "certified" if found.get("certified") else "not certified"
            if found:
                result += f": {100 * found['target']:g}% agreement"
            else:
                result = "no APGR" if apgr is None else f"APGR {apgr:.3f}"
            cells = {
                "Run": text_cell(run.name),
                "Kept": Cell(percent(kept)),
                "Result": text_cell(result),
            }
            data = {"run": run.folder.name, "kept": kept, "apgr": apgr}
            table.add(run.settings, keys, cells, data | {"certified": found.get("certified")})
    return table


def student_table(groups: Sequence[Group], keys: Sequence[str]) -> Table:
    table = Table("students", "Students", "The metrics that deferkit distil recorded.")
    for group in groups:
        records = [run.record["distillation"] for run in group.runs]
        for name in dict.fromkeys(name for record in records for name in record):
            summary = summarise(_number(record.get(name)) for record in records)
            if summary.seeds:
                cells = {
                    "Figure": text_cell(name.replace("_", " ")),
                    "Value": Cell(number_text(summary)),
                }
                table.add(group.settings, keys, cells, {"figure": name, **summary.columns("value")})
    return table


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) else None


def student_rules(groups: Sequence[Group]) -> list[tuple[str, str]]:
    """The name and the rules of each student that has any."""
    return [
        (printable(run.name), "\n".join(map(printable, str(rules).splitlines())))
        for group in groups
        for run in group.runs
        if (rules := run.record["distillation"].get("rules"))
    ]


def run_table(groups: Sequence[Group], keys: Sequence[str], columns: Sequence[str] = ()) -> Table:
    table = Table("runs", "Finished runs", "Test accuracy and coverage of each run, in percent.")
    runs = [run for group in groups for run in group.runs]
    titles, some_stopped = score_titles(runs, columns), any(map(stopped_early, runs))
    for run in runs:
        answers, choices = run.record["expert_answers_used"], run.record["choices"]
        chosen = ", ".join(f"{key}={_choice_text(value)}" for key, value in choices.items())
        cells = {
            "Run": text_cell(run.name),
            **{title: Cell(percent(score_of(run, name))) for name, title in titles.items()},
            "Answers used": Cell(count_text(summarise([answers]))),
            "Chosen on validation": text_cell(chosen),
        }
        if some_stopped:
            cells["Epochs trained"] = text_cell(epochs_text([run]))
        data = {
            "seed": run.seed,
            "run": run.folder.name,
            **{name: score_of(run, name) for name in TEST_SCORES},
            "answers_used": answers,
            "test_cases": score_of(run, "cases"),
            "answered_test_cases": score_of(run, "answered_cases"),
            **interval_data(run),
            "chosen": chosen,
            "folder": str(run.folder),
            **{name: score_of(run, name) for name in BASELINE_SCORES},
            **epochs_data(run),
            **{name: score_of(run, name) for name in SIDE_SCORES},
        }
        table.add(run.settings, keys, cells, data)
    return table


def _choice_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else value_text("", value)


def left_out_table(left_out: Sequence[LeftOut]) -> Table:
    table = Table("left_out", "Runs left out", "None of these enters a table or a figure.")
    for run in left_out:
        cells = {
            "Run": text_cell(run.name),
            "Status": Cell(run.status, kind="bad" if run.status == "failed" else "unsure"),
            "Reason": text_cell(run.reason),
        }
        data = {"run": run.folder.name, "status": run.status, "reason": run.reason}
        table.add({}, [], cells, {**data, "folder": str(run.folder)})
    return table
