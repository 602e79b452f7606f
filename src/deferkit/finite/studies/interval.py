"""Figure 4: error against the expert's answers, with thresholds on the unit interval."""

import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from deferkit.core.streams import stream
from deferkit.finite import families
from deferkit.finite.active import EmptyVersionSpaceWarning, after, dod, rejector_disagreement
from deferkit.finite.complexity import coefficients, rademacher_complexity
from deferkit.finite.erm import add_rejector, erm, joint_erm
from deferkit.finite.hypotheses import HypothesisClass, numbered_points
from deferkit.finite.population import Population
from deferkit.finite.study import Findings, Study, require_fraction, require_range
from deferkit.finite.systems import Pair, Systems

LEARNERS = ("joint", "staged", "dod", "rejector_disagreement")


def construction(boundary: float, thresholds: int, noise: float) -> tuple[Systems, Population]:
    """Above the boundary y = 1 and the expert is wrong. Below, y is a coin and they are right.

    The classifiers, 1[x ≥ t], also serve to predict the expert's errors.
    """
    cuts = np.arange(1, thresholds + 1) / thresholds
    # Nothing changes between two edges, so a point for each cell makes the losses exact.
    edges = np.union1d(cuts, [0, boundary])
    points, outcomes = numbered_points(len(edges) - 1), []
    for point, (low, high) in zip(points, pairwise(edges), strict=True):
        labels, chance_wrong = ((1,), 1 - noise) if low >= boundary else ((0, 1), noise)
        mass = (high - low) / len(labels)
        for label in labels:
            outcomes.append((point, label, label, mass * (1 - chance_wrong)))
            outcomes.append((point, label, 1 - label, mass * chance_wrong))
    steps = families.thresholds(edges[:-1], cuts, points)
    systems = Systems(steps, HypothesisClass(1 - steps.table, points))
    return systems, Population.from_outcomes(points, outcomes)


@dataclass(frozen=True, kw_only=True)
class Interval(Study):
    trials: int
    boundary: float
    thresholds: int
    max_budget: int
    labelled_cases: int
    batch: int
    expert_noise: float

    def __post_init__(self) -> None:
        require_range("trials", self.trials, 1)
        require_fraction("boundary", self.boundary)
        require_range("thresholds", self.thresholds, 1, 2000)
        require_range("max_budget", self.max_budget, 1, 10_000)
        require_range("labelled_cases", self.labelled_cases, 1, 10**9)
        require_range("batch", self.batch, 1, self.max_budget)
        require_range("expert_noise", self.expert_noise, 0, 0.5)

    @property
    def budgets(self) -> range:
        return range(1, self.max_budget + 1)

    def run(self) -> Findings:
        systems, population = construction(self.boundary, self.thresholds, self.expert_noise)
        losses = systems.losses(population)
        errors = np.empty((self.trials, len(LEARNERS) * self.max_budget))
        emptied: Counter[str] = Counter()
        with warnings.catch_warnings():
            # Said once below, with a count.
            warnings.simplefilter("ignore", EmptyVersionSpaceWarning)
            for trial in range(self.trials):
                pairs, emptied_learners = self._trial(systems, population, trial)
                errors[trial] = [losses[pair] for learner in LEARNERS for pair in pairs[learner]]
                emptied.update(emptied_learners)
        columns = pd.MultiIndex.from_product([LEARNERS, self.budgets], names=["learner", "budget"])
        by_trial = pd.DataFrame(errors, columns=columns)
        curves = pd.DataFrame({"mean_error": by_trial.mean(), "std_error": by_trial.sem()})
        rows = curves.reset_index().to_dict("records")
        shown = {self.max_budget // 4, self.max_budget // 2, self.max_budget}
        steps, random = systems.classifiers, stream(self.seed, "complexity")
        thetas = coefficients(systems, steps, population, random)
        rademacher, spread = rademacher_complexity(steps, population, self.max_budget, random)
        complexities = thetas | {"rademacher": rademacher, "rademacher_std_error": spread}
        return Findings(
            "curves",
            rows,
            headline=[row for row in rows if row["budget"] in shown],
            summary={"best_error": float(losses.min()), **complexities},
            warnings=[
                f"The version space of {learner} emptied in {count} of {self.trials} trials. "
                "Those went on with the hypotheses that err least."
                for learner, count in emptied.items()
            ],
        )

    def _trial(
        self, systems: Systems, population: Population, trial: int
    ) -> tuple[dict[str, list[Pair]], list[str]]:
        """Each learner's pair at each budget, and the learners whose version space emptied."""
        random = {name: stream(self.seed, name, trial) for name in ("cases", *LEARNERS)}
        labelled = population.draw_labelled(self.labelled_cases, random["cases"])
        answered = population.draw(self.max_budget, random["cases"])
        samples = [answered.first(budget) for budget in self.budgets]
        classifier = erm(systems.classifiers, labelled, random["staged"])
        pairs = {
            "joint": [joint_erm(systems, sample, random["joint"]) for sample in samples],
            "staged": [
                add_rejector(systems, classifier, sample, random["staged"]) for sample in samples
            ],
        }
        limits = {"batch": self.batch, "rounds": self.max_budget // self.batch}
        all_labels = population.without_answers()
        histories = {
            "dod": dod(systems, systems.classifiers, population, labelled, random["dod"], **limits),
            "rejector_disagreement": rejector_disagreement(
                systems, population, all_labels, random["rejector_disagreement"], **limits
            ),
        }
        for name, history in histories.items():
            pairs[name] = [after(history, budget // self.batch).pair for budget in self.budgets]
        return pairs, [name for name, history in histories.items() if history[-1].emptied]

    def draw(self, findings: Findings, figure: Figure) -> None:
        axes = figure.subplots()
        for learner, marker in zip(LEARNERS, "os^D", strict=True):
            mean = findings.column("mean_error", learner=learner)
            margin = 2 * findings.column("std_error", learner=learner)
            label = learner + (" (knows every label)" if learner == "rejector_disagreement" else "")
            axes.plot(self.budgets, mean, marker=marker, markersize=3.5, label=label)
            axes.fill_between(self.budgets, mean - margin, mean + margin, alpha=0.2)
        axes.set(
            title=f"Boundary {self.boundary:g}: mean of {self.trials:,} trials ± 2 standard errors",
            xlabel="Budget of expert answers",
            ylabel="Deferral loss",
            ylim=(0, None),
        )
        axes.locator_params(axis="x", integer=True, steps=[1, 2, 5, 10])
        axes.legend(frameon=False)
