"""The mean and spread of a metric over seeds."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Summary:
    """`spread` is the sample standard deviation, and `seeds` counts those that gave a value."""

    mean: float | None
    spread: float | None
    seeds: int

    def columns(self, name: str) -> dict[str, float | None]:
        return {f"{name}_mean": self.mean, f"{name}_sd": self.spread, f"{name}_seeds": self.seeds}


def summarise(values: Iterable[float | None]) -> Summary:
    known = [value for value in values if value is not None]
    if len(known) < 2:
        return Summary(known[0] if known else None, None, len(known))
    # Rounding in the sum would give equal values a spread of 1e-17.
    mean = known[0] if len(set(known)) == 1 else sum(known) / len(known)
    spread = math.hypot(*(value - mean for value in known)) / math.sqrt(len(known) - 1)
    return Summary(mean, spread, len(known))
