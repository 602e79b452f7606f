"""What `fit` and `evaluate` print: whether to use the router, for a reader new to all this."""

import textwrap

from deferkit.cli.summary import particulars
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
    rivals = {"its own classifier (no baseline was trained)": ("classifier", "model_alone")}
    if record.get("baselines"):
        rivals = {
            "reviewing nothing": ("classifier", "model_alone"),
            "a confidence threshold": ("threshold", "threshold"),
        }
    for name, (over, of) in (rivals | {"reviewing everything": ("expert", "expert")}).items():
        if over == "threshold" and not record.get("has_confidence", True):
            continue
        theirs = measure.figure(record, of)
        name += f" ({measure.text(theirs)})" if theirs is not None else ""
        lines.append(f"  Against {name}: {measure.comparison(measure.gain(record, over))}")
    lines = "\n".join([*lines, *particulars(record, "--combine")]).splitlines()
    return "\n".join(textwrap.fill(line, _WIDTH, break_on_hyphens=False) for line in lines)
