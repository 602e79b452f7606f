"""What is said of a router that was fitted without true labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from deferkit.report.verdicts import Measure, verdict_on

_ACCURACY = Measure(is_cost=False)
_CALL_RATES = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)


def label_free_lines(record: Mapping[str, Any]) -> list[str]:
    """The recommendation and then the results, or nothing if the record is of a labelled run."""
    if found := record.get("agreement"):
        lines = _on_new_cases(found) if "new" in found else _certificate(found)
        if found["abstentions"]:
            lines.append(
                f"{found['abstentions']:,} answer(s) are abstentions or no class of the router. On "
                "a kept case they count as disagreement. The record's other metrics leave them out."
            )
    elif record.get("outcomes"):
        lines = _by_call_rate(record)
    else:
        return []
    return lines + [f"warning: {text}" for text in record.get("warnings", [])]


def certificate_text(found: Mapping[str, Any]) -> str:
    aim = f"agrees with the expert on at least {100 * found['target']:g}% of all cases"
    if found["certified"]:
        return f"With {100 * found['confidence']:g}% confidence, the system {aim}."
    needed = found["answers_needed"]
    if not found["is_random"]:
        reason = (
            "The answered cases differ from the others, so they are not a random sample. Have at "
            f"least {needed:,} cases answered that are drawn at random, as --ask does."
        )
    else:
        reason = (
            f"That takes at least {needed:,} answers about random cases that train no model, and "
            f"there are {found['answers']:,}."
        )
        if found["training_answers"]:
            reason += f" As two thirds of the answers train the model, get {3 * needed:,} or more."
    return f"Nothing shows that the system {aim}, so every case is deferred. {reason}"


def _certificate(found: Mapping[str, Any]) -> list[str]:
    if not found["certified"]:
        return [f"Do not deploy yet. {certificate_text(found)}"]
    cases, trained = found["cases"], found["training_answers"]
    saved = cases - found["calls"]
    lines = [
        f"Deploy it: the model keeps {found['kept']:.1%} of the cases. {certificate_text(found)}",
        "",
        f"The certificate rests on {found['answers']:,} answers about random cases, of which "
        f"{found['disagreements']:,} are kept and differ."
        + (f" Another {trained:,} answers trained the model." if trained else ""),
        f"Calls saved: {found['kept']:.1%} on new cases. On these {cases:,} cases it is {saved:,} "
        f"({saved / cases:.1%}), counting the answers already given.",
    ]
    if found["kept"] < 1:
        larger = " and ".join(f"{kept:.0%} with {size:,}" for size, kept in found["outlook"])
        lines.append(f"More answers for the certificate would keep about {larger}.")
    return [*lines, "It holds for cases like these. It does not say that the expert is right."]


def _on_new_cases(found: Mapping[str, Any]) -> list[str]:
    new, observed, target = found["new"], found["observed"], f"{100 * found['target']:g}%"
    if not found["certified"]:
        verdict = f"Do not deploy yet. {certificate_text(found)}"
    elif observed is None or not new["is_random"]:
        verdict = f"To check the agreement of {target}, have random kept cases answered."
    elif observed["high"] < found["target"]:
        verdict = f"Fit it again on recent cases: the agreement has fallen below {target}."
    elif observed["low"] >= found["target"]:
        verdict = f"Keep it: the agreement is still at least {target}."
    else:
        verdict = f"Keep it for now: the agreement is not clearly above or below {target}."
    return [
        verdict,
        "",
        f"The model keeps {new['kept']:.1%} of {new['cases']:,} new cases, and {new['answers']:,} "
        f"of those have an answer. Agreement (95% interval): {_ACCURACY.with_span(observed)}.",
    ]


def _by_call_rate(record: Mapping[str, Any]) -> list[str]:
    test, lead = record["test"], record["outcomes"]["lead_over_random"]
    own, fee = 1 - test["coverage"], float(np.max(record["config"].get("defer_cost", 0)))
    if verdict_on(record["intervals"]["gain_over_classifier"]) != "better":
        verdict = "Do not deploy yet: its calls do not clearly improve on the model alone."
    elif verdict_on(lead) != "better":
        verdict = (
            "Do not deploy yet: it does not clearly choose its calls better than chance. More "
            "outcomes, or an encoder for the text, may help."
        )
    else:
        verdict = f"Deploy it, with {own:.0%} of the cases sent to the expert."
    curve = [
        (1 - point["coverage"], point["system_accuracy"]) for point in record["coverage_curve"]
    ]
    rates, quality = np.array(sorted(curve, key=lambda point: point[0]), float).T
    points = [(rate, np.interp(rate, rates, quality), "") for rate in _CALL_RATES]
    rows = [["calls", "right", "right with random calls", *(["cost a case"] if fee else [])]]
    for rate, right, mark in sorted(
        [*points, (own, test["system_accuracy"] or np.nan, "its own: ")]
    ):
        by_chance = quality[0] + rate * (quality[-1] - quality[0])
        shown = [_ACCURACY.text(None if np.isnan(value) else value) for value in (right, by_chance)]
        rows.append([f"{mark}{rate:.0%}", *shown, *([f"{rate * fee:.3g}"] if fee else [])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    apgr = "APGR is undefined, since the expert alone is not known to beat the model alone."
    if test.get("apgr") is not None:
        apgr = f"APGR: {test['apgr']:.3f}, where random calls score 0.5."
    return [
        verdict,
        "",
        f"On {test['cases']:,} test cases:",
        *("  ".join(map(str.rjust, row, widths)) for row in rows),
        apgr,
        f"Against random calls, over all rates: {_ACCURACY.comparison(lead)}",
        "To choose the fraction of calls, set --max-defer or defer_cost.",
    ]
