"""What the studies of measured sample complexity share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, ClassVar, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from deferkit.core.streams import stream_seed
from deferkit.finite.comparative.learners import LEARNERS, make_learner, require_learner
from deferkit.finite.comparative.pair import ClassPair
from deferkit.finite.comparative.sample_need import fitted_exponent, sample_need
from deferkit.finite.population import Labelled
from deferkit.finite.study import Findings, Study, require_distinct, require_fraction, require_range


class Problem(NamedTuple):
    size: int  # the construction's d, k or number of points
    epsilon: float
    pair: ClassPair
    distributions: Sequence[Labelled]


@dataclass(frozen=True, kw_only=True)
class RateStudy(Study):
    trials: int
    delta: float
    epsilons: tuple[float, ...]
    learners: tuple[str, ...]

    title: ClassVar[str]
    smallest_epsilon: ClassVar[float] = 1e-6
    allowed_learners: ClassVar[tuple[str, ...]] = tuple(LEARNERS)

    def __post_init__(self) -> None:
        require_range("trials", self.trials, 1, 10**7)
        require_fraction("delta", self.delta)
        require_distinct("epsilons", self.epsilons, "0.004,0.002")
        require_distinct("learners", self.learners, "benchmark_erm,memorising")
        for epsilon in self.epsilons:
            require_range("One of epsilons", epsilon, self.smallest_epsilon, self.largest_epsilon())
        for learner in self.learners:
            require_learner(learner, self.allowed_learners)

    @abstractmethod
    def largest_epsilon(self) -> float:
        """Beyond it the construction is not a distribution, or its proof does not hold."""

    @abstractmethod
    def problems(self) -> Iterator[Problem]: ...

    def is_headline(self, row: Mapping[str, Any]) -> bool:
        return row["epsilon"] in (min(self.epsilons), max(self.epsilons))

    def run(self) -> Findings:
        problems = list(self.problems())
        rows = [row for name in self.learners for row in self._measure(name, problems)]
        summary = {}
        for name, needs in _at_largest_size(rows).groupby("learner", sort=False):
            exponent = fitted_exponent(needs["epsilon"].to_numpy(), needs["samples"].to_numpy())
            if exponent is not None:
                summary[f"exponent_{name}"] = exponent
        warnings = []
        if self.trials * self.delta < 10:
            warnings.append(
                f"{self.trials} trials are too few to measure a failure chance of {self.delta:g}. "
                f"Use trials={10 / self.delta:.0f} or more."
            )
        return Findings("needs", rows, list(filter(self.is_headline, rows)), summary, warnings)

    def _measure(self, name: str, problems: Sequence[Problem]) -> Iterator[dict[str, Any]]:
        pairs = dict.fromkeys(problem.pair for problem in problems)
        learners = {pair: make_learner(name, pair) for pair in pairs}
        for size, epsilon, pair, distributions in problems:
            need = sample_need(
                learners[pair],
                pair.benchmark,
                distributions,
                epsilon=epsilon,
                delta=self.delta,
                trials=self.trials,
                seed=stream_seed(self.seed, name, size, str(epsilon)),
            )
            yield {"learner": name, "size": size, "epsilon": epsilon, **need._asdict()}

    def draw(self, findings: Findings, figure: Figure) -> None:
        axes = figure.subplots()
        self.draw_rates(findings, axes)
        axes.set_title(f"{self.title}, δ = {self.delta:g}")

    def draw_rates(self, findings: Findings, axes: Axes) -> None:
        needs = _at_largest_size(findings.rows)
        self.draw_needs(findings, needs, axes, "epsilon")
        axes.figure.legend(
            handles=axes.lines, loc="outside lower center", ncols=2, frameon=False, fontsize="small"
        )
        axes.set(xscale="log", xlabel="Tolerance ε")
        # Linear below 1, so that a need of 0 shows on a logarithmic axis.
        if needs["low"].all():
            axes.set_yscale("log")
        else:
            axes.set_yscale("symlog", linthresh=1, linscale=0.5)
            axes.set_ylim(-0.3, 2 * max(1, findings.column("high").max()))
        axes.set_xticks(self.epsilons, [f"{epsilon:g}" for epsilon in self.epsilons])
        axes.set_xticks([], minor=True)
        axes.invert_xaxis()

    def draw_needs(self, findings: Findings, needs: pd.DataFrame, axes: Axes, against: str) -> None:
        for name, marker in zip(self.learners, cycle("os^Dvx+")):
            own = needs[needs["learner"] == name].set_index(against).sort_index()
            exponent = findings.summary.get(f"exponent_{name}")
            label = name if exponent is None else f"{name} (exponent {exponent:.2f})"
            axes.plot(own["samples"], marker=marker, markersize=5, fillstyle="none", label=label)
            axes.fill_between(own.index, own["low"], own["high"], alpha=0.2)
        axes.set_ylabel("Cases needed")


def _at_largest_size(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """The rows that show the rate: for each ε, those of the largest construction."""
    needs = pd.DataFrame(rows)
    return needs[needs["size"] == needs.groupby("epsilon")["size"].transform("max")]
