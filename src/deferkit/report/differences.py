"""The tables of paired differences."""

from collections.abc import Sequence

from deferkit.report.grouping import Group
from deferkit.report.leads import differs_from_zero
from deferkit.report.pairing import Pair, pair_with_baseline
from deferkit.report.settings import in_order, telling_keys
from deferkit.report.summary import Summary, summarise
from deferkit.report.table import Cell, Table
from deferkit.report.wording import count_text, counted, percent_text, printable


def paired_table(pairs: Sequence[Pair]) -> Table:
    table = Table(
        "paired_differences",
        "Joint minus staged",
        "The difference in team accuracy between runs with the same seed, in points: mean ± "
        "standard deviation. A seed that only one of the methods has is not counted.",
    )
    keys = telling_keys([pair.settings for pair in pairs])
    for pair in pairs:
        cells = {
            "Classifier parameters": Cell(count_text(summarise([pair.parameters]))),
            **_cells(pair.difference, "Joint − staged"),
        }
        data = {"classifier_parameters": pair.parameters, **pair.difference.columns("difference")}
        table.add(pair.settings, keys, cells, data)
    return table


def baseline_table(groups: Sequence[Group], baseline: str | None) -> Table:
    name = printable(baseline or "")
    table = Table(
        "baseline_differences",
        f"Differences from {name}",
        f"Team accuracy minus that of the run with {name}, the same seed and the same other "
        "settings, in points: mean ± standard deviation.",
    )
    if baseline is None:
        return table
    pairs = pair_with_baseline(groups, baseline)
    keys = in_order({baseline.partition("=")[0], *telling_keys([pair.settings for pair in pairs])})
    for pair in pairs:
        data = {"baseline": baseline, **pair.difference.columns("difference")}
        table.add(pair.settings, keys, _cells(pair.difference, "Difference"), data)
    paired = {id(group) for pair in pairs for group in (pair.first, pair.second)}
    if unpaired := len(groups) - len(paired):
        table.notes.append(f"{counted(unpaired, 'setting')} had no counterpart to be paired with.")
    return table


def _cells(difference: Summary, title: str) -> dict[str, Cell]:
    return {
        "Paired seeds": Cell(str(difference.seeds)),
        title: Cell(percent_text(difference, "+"), is_lead=differs_from_zero(difference)),
    }
