"""What `fit` and `evaluate` print: whether to use the router, for a reader new to all this."""

import textwrap

from deferkit.cli.summary import comparisons, particulars
from deferkit.core.records import Record
from deferkit.report.assessment import assess
from deferkit.report.label_free import label_free_lines
from deferkit.report.verdicts import Measure, bound_text

_WIDTH = 100


def advice(record: Record, cases: str = "held-out") -> str:
    if lines := label_free_lines(record):
        return "\n".join(textwrap.fill(line, _WIDTH, break_on_hyphens=False) for line in lines)
    test, measure = record["test"], Measure.of(record)
    assert test is not None
    result = "cost per case" if measure.is_cost else "accuracy"
    lines = [
        assess(record).text,
        *([bound_text(bound)] if (bound := record.get("error_bound")) else []),
        "",
        f"On {test['cases']:,} {cases} cases, {test['answered_cases']:,} with a reviewer's answer. "
        f"Brackets hold {record['intervals']['level']:.0%} confidence intervals.",
        f"  The team's {result}: {measure.with_span(measure.team(record))}",
    ]
    rivals = comparisons(record, "reviewing nothing", "reviewing everything")
    lines += [f"  Against {line}" for line in rivals]
    chosen = record.get("choices", {}).get("model")
    if chosen and record["config"]["model"].get("name") == "auto":
        mean = "the mean of " if " and " in chosen else ""
        lines.append(f"Cross-validation chose the model: {mean}{chosen}.")
    lines = "\n".join([*lines, *particulars(record, "--combine")]).splitlines()
    return "\n".join(textwrap.fill(line, _WIDTH, break_on_hyphens=False) for line in lines)
