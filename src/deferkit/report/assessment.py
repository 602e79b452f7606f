"""The one recommendation that follows from a record. The terminal, page and report render it."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from deferkit.core.records import WORSE_THAN_CHANCE
from deferkit.report.label_free import label_free_lines
from deferkit.report.verdicts import Measure, verdict_on

Action = Literal["router", "threshold", "corrected model", "model", "wait"]


class Assessment(NamedTuple):
    action: Action  # what to deploy
    text: str


def assess(record: Mapping[str, Any]) -> Assessment:
    """Review is recommended only if it clearly beats the model after the same correction."""
    if lines := label_free_lines(record):
        return Assessment("router" if lines[0].startswith(("Deploy", "Keep")) else "wait", lines[0])
    measure, rate = Measure.of(record), 1 - record["test"]["coverage"]
    model, threshold, expert = (
        measure.gain(record, o) for o in ("classifier", "threshold", "expert")
    )
    steps = {step["name"]: step for step in record.get("steps", [])}
    correction = steps.get("correction", {}).get("gain")
    reviewed, bound = f"{rate:.0%}" if rate >= 0.01 else "under 1%", record.get("error_bound")
    if any(text.startswith(WORSE_THAN_CHANCE) for text in record.get("warnings", [])):
        return _wait(
            "your model's probabilities do worse than chance, so they may have been read the wrong "
            "way round. See the warning below"
        )
    if bound and not bound["supported"]:
        return _wait("the bound on the model's errors cannot be shown")
    if bound and bound.get("is_broken"):
        text = "Do not deploy it: the bound on the model's errors does not hold on these cases."
        return Assessment("wait", f"{text} Fit it again on recent cases.")
    if against := record.get("against"):
        return _replacement(measure, against["gain"])
    if record.get("missing_outcomes") and measure.result(record) is None:
        return _wait("the cases without an outcome cannot be judged. An audit would settle it")
    if (
        verdict_on(model) != "better"
        and verdict_on(correction) == "better"
        and not (bound and rate)
    ):
        return _corrected_model(measure, correction, reviewed if rate else "", verdict_on(model))
    if not rate:
        alone = "the corrected model" if _correction_matters(record) else "the model alone"
        alone = "the model as it is" if verdict_on(correction) == "worse" else alone
        return Assessment(
            "model", f"No router is needed: it sends no case for review. Use {alone}."
        )
    if verdict_on(model) == "worse":
        return Assessment("model", "Do not deploy it: the model does better with no review at all.")
    if verdict_on(threshold) == "worse":
        text = "Do not deploy it: a plain confidence threshold does better (method=selective)."
        helps = verdict_on(steps.get("threshold", {}).get("gain")) == "better"
        return Assessment("threshold" if helps else "wait", text)
    if model is None or (model["estimate"] is None and not verdict_on(model)):
        asks = record["config"].get("expert", {}).get("name") == "person"
        fix = "Fit again with expert.test_answers=40" if asks else "Have some reviewed first"
        return _wait(
            f"it would send {reviewed} of the cases for review, and too few like those have been "
            f"reviewed at random to judge it. {fix}"
        )
    if not verdict_on(model):
        return _wait(
            f"reviewing {reviewed} of the cases is not clearly better than reviewing none. More "
            "labelled, reviewed cases would settle it"
        )
    alone = "the model alone" if record.get("baselines") else "its own classifier"
    alone = (
        "the model alone, with or without recalibration" if _correction_matters(record) else alone
    )
    text = f"Deploy it: the router sends {reviewed} of the cases for review. That beats {alone}"
    if verdict_on(threshold):
        text += ", and a confidence threshold"
    elif threshold is not None and threshold["estimate"] is not None:
        text += ". A confidence threshold, which picks the least confident cases, may do as well"
    is_outdone = verdict_on(expert) == "worse"
    return Assessment(
        "router", text + (". Reviewing everything is better still." if is_outdone else ".")
    )


def _wait(reason: str) -> Assessment:
    return Assessment("wait", f"Do not deploy yet: {reason}.")


def _replacement(measure: Measure, gain: Any) -> Assessment:
    comparison = f"Against it, on the same cases: {measure.comparison(gain)}."
    if verdict_on(gain) == "better":
        return Assessment("router", f"Replace the other router with this one. {comparison}")
    return Assessment(
        "wait", f"Keep the other router{'' if verdict_on(gain) else ' for now'}. {comparison}"
    )


def _corrected_model(measure: Measure, gain: Any, reviewed: str, of_review: str) -> Assessment:
    text = "Use the corrected model, with no review."
    if gain["estimate"] is not None:
        text += f" The correction alone gives {measure.text(gain['estimate'], '+')} {measure.unit}."
    if reviewed:
        effect = "makes it worse" if of_review else "is not shown to add to that"
        text += f" Reviewing {reviewed} of the cases {effect}, so predict with --max-defer 0."
    return Assessment("corrected model", text)


def _correction_matters(record: Mapping[str, Any]) -> bool:
    baselines = record.get("baselines") or {}
    return baselines.get("corrected_model") not in (None, baselines.get("model_alone"))
