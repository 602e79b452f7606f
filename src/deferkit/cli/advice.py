"""What `fit` and `evaluate` print: whether to use the router, for a reader new to all this."""

import textwrap

from deferkit.cli.summary import particulars
from deferkit.core.records import WORSE_THAN_CHANCE, Record
from deferkit.report.verdicts import Measure, bound_text, verdict_on

_WIDTH = 100


def advice(record: Record, cases: str = "held-out") -> str:
    test, measure = record["test"], Measure.of(record)
    assert test is not None
    figure = "cost for each case" if measure.is_cost else "share of cases decided correctly"
    lines = [
        _recommendation(record, measure, 1 - test["coverage"]),
        *([bound_text(bound)] if (bound := record.get("error_bound")) else []),
        "",
        f"On {test['cases']:,} {cases} cases, {test['answered_cases']:,} with a reviewer's answer. "
        f"Ranges are {record['intervals']['level']:.0%} sure.",
        f"  The team's {figure}: {measure.with_span(measure.team(record))}",
    ]
    rivals = {"its own classifier (no baseline was trained)": ("classifier", "model_alone")}
    if record.get("baselines"):
        rivals = {
            "reviewing nothing": ("classifier", "model_alone"),
            "a confidence threshold": ("threshold", "threshold"),
        }
    for name, (over, of) in (rivals | {"reviewing everything": ("expert", "expert")}).items():
        theirs = measure.figure(record, of)
        name += (f" ({measure.text(theirs)})") if theirs is not None else ""
        lines.append(f"  Against {name}: {measure.comparison(measure.gain(record, over))}")
    lines = "\n".join([*lines, *particulars(record, "--combine")]).splitlines()
    return "\n".join(textwrap.fill(line, _WIDTH, break_on_hyphens=False) for line in lines)


def _recommendation(record: Record, measure: Measure, load: float) -> str:
    model, threshold, expert = (
        measure.gain(record, over) for over in ("classifier", "threshold", "expert")
    )
    share = f"{load:.0%}" if load >= 0.01 else "under 1%"
    if any(text.startswith(WORSE_THAN_CHANCE) for text in record.get("warnings", [])):
        return (
            "Do not deploy yet: your model's probabilities do worse than chance, so they may have "
            "been read the wrong way round. See the warning below."
        )
    if bound := record.get("error_bound"):
        is_kept = bound["supported"]
        return (
            f"Deploy it, with {share} of the cases reviewed." if is_kept else "Do not deploy yet."
        )
    if not load:
        return "No router is needed: it sends no case for review. Use the model alone."
    if verdict_on(model) == "worse":
        return "Do not deploy it: the model does better with no review at all."
    if verdict_on(threshold) == "worse":
        return "Do not deploy it: a plain confidence threshold does better (method=selective)."
    if model is None or (model["estimate"] is None and not verdict_on(model)):
        asks = record["config"].get("expert", {}).get("name") == "person"
        fix = "Fit again with expert.test_answers=40" if asks else "Have some reviewed first"
        return (
            f"Do not deploy yet: it would send {share} of the cases for review, and too few like "
            f"those have been reviewed at random to judge it. {fix}."
        )
    if not verdict_on(model):
        return (
            f"Do not deploy yet: reviewing {share} of the cases is not clearly better than "
            "reviewing none. More labelled, reviewed cases would settle it."
        )
    alone = "the model alone" if record.get("baselines") else "its own classifier"
    text = f"Deploy it, with {share} of the cases reviewed. That beats {alone}"
    if verdict_on(threshold):
        text += " and a confidence threshold"
    elif threshold is not None and threshold["estimate"] is not None:
        text += ", though reviewing what the model is least sure of may do as well"
    return (
        text
        + "."
        + (" Reviewing everything is better still." if (verdict_on(expert) == "worse") else "")
    )
