"""A record's comparisons in the measure that the user set, and the words for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from deferkit.core.records import RARE, ClassRow, ErrorBound, Interval
from deferkit.report.wording import CANNOT_TELL

_CORRECTED = {
    "classifier": "corrected_model",
    "model_alone": "corrected_model",
    "threshold": "corrected_threshold",
}


class Measure(NamedTuple):
    """Accuracy or cost. A gain is positive where the team is better, in either."""

    is_cost: bool

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Measure":
        return cls(record.get("measure") == "cost")

    @property
    def name(self) -> str:
        return "cost" if self.is_cost else "accuracy"

    @property
    def unit(self) -> str:
        return "saved a case" if self.is_cost else "points"

    def result(self, record: Mapping[str, Any]) -> float | None:
        return record["test"][f"system_{self.name}"]

    def team(self, record: Mapping[str, Any]) -> Interval | None:
        return record["intervals"].get(f"system_{self.name}")

    def gain(self, record: Mapping[str, Any], over: str) -> Interval | None:
        """Over the `classifier`, the `threshold` or the `expert`, after any correction."""
        intervals, key = record["intervals"], f"{'saving' if self.is_cost else 'gain'}_over_"
        if over == "threshold" and not record.get("has_confidence", True):
            return None
        name = (
            over
            if over == "classifier" and self._is_better_uncorrected(record)
            else _CORRECTED.get(over, over)
        )
        return intervals.get(key + name, intervals.get(key + over))

    def figure(self, record: Mapping[str, Any], of: str) -> float | None:
        """Of `model_alone`, `threshold` or `expert`, after any correction."""
        if of == "expert" and self.is_cost:
            return (record["intervals"].get("expert_cost") or {}).get("estimate")
        if of == "expert":
            return record["test"]["expert_accuracy"]
        baselines = record.get("baselines") or {}
        name = of if of == "model_alone" and self._is_better_uncorrected(record) else _CORRECTED[of]
        return baselines.get(name, baselines.get(of, {})).get(f"system_{self.name}")

    def _is_better_uncorrected(self, record: Mapping[str, Any]) -> bool:
        """Review must beat the stronger form of the model, even where that is by luck."""
        key, intervals = (
            f"{'saving' if self.is_cost else 'gain'}_over_",
            record.get("intervals", {}),
        )
        plain, corrected = (intervals.get(key + n) for n in ("classifier", "corrected_model"))
        return bool(plain and corrected and plain["low"] < corrected["low"])

    def text(self, value: float | None, sign: str = "") -> str:
        if value is None:
            return "-"
        if self.is_cost:
            return f"{value:{sign}z,.{3 if abs(value) < 10 else 1}f}"
        return f"{100 * value:{sign}z.1f}" + ("%" if (not sign) else "")

    def span(self, interval: Interval | None, sign: str = "") -> str:
        if interval is None:
            return CANNOT_TELL
        return f"{self.text(interval['low'], sign)} to {self.text(interval['high'], sign)}"

    def with_span(self, interval: Interval | None) -> str:
        if interval is None or interval["estimate"] is None:
            return self.span(interval)
        return f"{self.text(interval['estimate'])} ({self.span(interval)})"

    def change(self, gain: Interval | None) -> str:
        if gain is None or gain["estimate"] is None:
            return self.span(gain, "+")
        return f"{self.text(gain['estimate'], '+')} ({self.span(gain, '+')})"

    def comparison(self, gain: Interval | None) -> str:
        if gain is None:
            return CANNOT_TELL
        unit, word = self.unit, verdict_on(gain)
        if gain["estimate"] is None:
            return f"{self.span(gain, '+')} {unit}, {word or 'too little was reviewed to tell'}"
        estimate = self.text(gain["estimate"], "+")
        return f"{estimate} {unit} ({self.span(gain, '+')}), {word or 'too close to tell'}"


def verdict_on(gain: Interval | None) -> str:
    """`better`, `worse`, or nothing."""
    if gain is None:
        return ""
    return "better" if gain["low"] > 0 else "worse" if gain["high"] < 0 else ""


def rare_classes(record: Mapping[str, Any]) -> list[ClassRow]:
    """Those whose fate accuracy hides, rarest first."""
    rows = [row for row in record.get("by_class", []) if row["cases"]]
    even = sum(row["cases"] for row in rows) / max(2, len(rows))
    return sorted((r for r in rows if r["cases"] < RARE * even), key=lambda row: row["cases"])


def bound_text(bound: ErrorBound) -> str:
    aim = f"the model errs on at most {100 * bound['max_error']:g}% of the cases that it keeps"
    if bound["supported"]:
        kept = bound.get("kept_error")
        if bound.get("is_broken"):
            error = "clearly more" if kept is None else f"{kept:.1%}"
            return f"The bound was that {aim}, but on these cases it errs on {error}."
        seen = "" if kept is None else f" (here {kept:.1%})"
        if kept is not None and kept > bound["max_error"]:
            seen = f" (here {kept:.1%}, which is within sampling error of that)"
        return f"With {100 * bound['confidence']:g}% confidence, {aim}{seen}."
    more = bound["more_cases"]
    fix = (
        f"About {int(float(f'{more:.2g}')):,} more labelled cases would probably show it"
        if more
        else "More cases are unlikely to help: allow more errors, or use a better model"
    )
    return f"The data cannot show that {aim}, so every case is deferred. {fix}."
