"""Lemma 7: a proper learner's need grows with d, where an improper learner needs no case at all."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from deferkit.core.errors import require
from deferkit.finite.comparative import constructions, hard_distributions
from deferkit.finite.studies.rate_study import Problem, RateStudy
from deferkit.finite.study import Findings, require_distinct

# The benchmark has 12,870 hypotheses at this size, and nearly four times as many at the next.
_LARGEST_SIZE = 16


@dataclass(frozen=True, kw_only=True)
class ProperGap(RateStudy):
    sizes: tuple[int, ...]

    title = "Lemma 7: the price of being proper"

    def __post_init__(self) -> None:
        require_distinct("sizes", self.sizes, "2,4,6")
        for size in self.sizes:
            require(
                size in range(2, _LARGEST_SIZE + 1, 2),
                f"One of sizes is {size}, but it must be even and from 2 to {_LARGEST_SIZE}.",
            )
        super().__post_init__()

    def largest_epsilon(self) -> float:
        return 0.005

    def problems(self) -> Iterator[Problem]:
        for size in self.sizes:
            pair = constructions.lemma_7(size)
            for epsilon in self.epsilons:
                # The learners treat all halves alike, so one of them stands for the rest.
                yield Problem(size, epsilon, pair, [hard_distributions.lemma_7(pair, 0, epsilon)])

    def is_headline(self, row: Mapping[str, Any]) -> bool:
        return row["epsilon"] == min(self.epsilons)

    def draw(self, findings: Findings, figure: Figure) -> None:
        by_size, by_epsilon = figure.subplots(1, 2)
        self.draw_needs(findings, pd.DataFrame(findings.headline), by_size, "size")
        by_size.set(title=f"ε = {min(self.epsilons):g}", xlabel="Size d", xticks=self.sizes)
        self.draw_rates(findings, by_epsilon)
        by_epsilon.set(title=f"d = {max(self.sizes)}", ylabel="")
        figure.suptitle(f"{self.title}, δ = {self.delta:g}")
