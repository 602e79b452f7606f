"""The paper's learners. Each picks a row of a class, and some then correct it on the sample."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from deferkit.core.errors import require
from deferkit.finite.comparative.completion import completed
from deferkit.finite.comparative.dimensions import find_dimensions
from deferkit.finite.comparative.pair import ClassPair
from deferkit.finite.comparative.rates import fast_rate_dimensions
from deferkit.finite.erm import least
from deferkit.finite.hypotheses import HypothesisClass
from deferkit.finite.population import Labelled

WORST_TIES = "_worst"


@dataclass(frozen=True, eq=False)
class Learner:
    """Returns the row of `outputs` whose row in `judged` errs least, or any if there is none."""

    outputs: HypothesisClass
    judged: HypothesisClass | None
    memorises: bool = False
    worst_ties: bool = False

    def learn(self, truth: Labelled, counts: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A row of predictions for each sample. `counts[case, sample]` are its draws of each case.

        The distribution's own weights are read only to break ties in the worst way.
        """
        if self.judged is None:
            tied = np.ones((len(self.outputs), counts.shape[1]), dtype=bool)
        else:
            mistakes = self.judged.mistakes(truth.columns, truth.labels)
            tied = least(mistakes.astype(float) @ counts, axis=0)
        if self.worst_ties:
            rows = np.where(tied, self._true_losses(truth, counts), -1).argmax(axis=0)
        else:
            ranks = tied.cumsum(axis=0, dtype=np.int32)
            rows = (ranks > random.integers(ranks[-1])).argmax(axis=0)
        predictions = self.outputs.table[rows]
        if self.memorises:
            cases, sample = counts.nonzero()
            predictions[sample, truth.columns[cases]] = truth.labels[cases]
        return predictions

    def _true_losses(self, truth: Labelled, counts: np.ndarray) -> np.ndarray:
        """(row, sample): the loss of returning that row, once any memorising has corrected it."""
        weights = truth.weights[:, None]
        if self.memorises:
            seen = np.zeros((len(self.outputs.points), counts.shape[1]))
            np.add.at(seen, truth.columns, counts)
            weights = weights * (seen[truth.columns] == 0)
        return self.outputs.mistakes(truth.columns, truth.labels) @ weights


def _erm(hypotheses: HypothesisClass) -> Learner:
    return Learner(hypotheses, hypotheses)


def _agreement_loss_erm(pair: ClassPair, *, returns_source: bool) -> Learner:
    """Theorem 30: the loss of (s, b) on (x, y) is whether their agreement hypothesis errs."""
    judged = HypothesisClass(pair.agreements(), pair.points)
    source, benchmark = np.divmod(np.arange(len(judged)), len(pair.benchmark))
    outputs = pair.source.take(source) if returns_source else pair.benchmark.take(benchmark)
    return Learner(outputs, judged)


def _fast_rate(pair: ClassPair) -> Learner:
    """Theorem 15: whichever of its three learners has the smallest dimension."""
    found = find_dimensions(pair, fast_rate_dimensions(pair))
    route = {
        "source_vc": "source_completion",
        "source_graph": "source_erm",
        "benchmark_diameter": "memorising",
        "agreement_diameter": "agreement_memorising",
    }
    return LEARNERS[route[min(found, key=lambda name: found[name].upper)]](pair)


LEARNERS: Mapping[str, Callable[[ClassPair], Learner]] = {
    "benchmark_erm": lambda pair: _erm(pair.benchmark),
    "agreement_loss_erm": lambda pair: _agreement_loss_erm(pair, returns_source=False),
    "agreement_loss_source_erm": lambda pair: _agreement_loss_erm(pair, returns_source=True),
    "source_erm": lambda pair: _erm(pair.source),
    "source_completion": lambda pair: _erm(completed(pair.source)),
    # Theorem 12: the sample's own labels, and an arbitrary hypothesis on the points not seen.
    "memorising": lambda pair: Learner(pair.benchmark, None, memorises=True),
    "memorising_erm": lambda pair: replace(_erm(pair.benchmark), memorises=True),
    "agreement_memorising": lambda pair: Learner(pair.agreement_class, None, memorises=True),
    "agreement_completion": lambda pair: _erm(completed(pair.agreement_class)),
    "fast_rate": _fast_rate,
}


def require_learner(name: str, allowed: Collection[str] = LEARNERS) -> None:
    require(
        name.removesuffix(WORST_TIES) in allowed,
        f"{name!r} is not one of the learners here: {', '.join(allowed)}. Add {WORST_TIES} to a "
        "name for worst-case ties.",
    )


def make_learner(name: str, pair: ClassPair) -> Learner:
    """Ties are broken at random, or in the worst way if the name ends in `_worst` (Lemma 5)."""
    require_learner(name)
    learner = LEARNERS[name.removesuffix(WORST_TIES)](pair)
    return replace(learner, worst_ties=name.endswith(WORST_TIES))
