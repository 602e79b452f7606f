"""Is the team really better? Confidence intervals from held-out cases."""

import numpy as np
from scipy import stats

from deferkit.core.answers import ABSTAINED
from deferkit.core.cases import KEPT, NO_ANSWER
from deferkit.core.records import Interval, Intervals
from deferkit.metrics.decisions import FEWEST_ANSWERS, Decisions, stratified_mean

LEVEL = 0.95
_Z = float(stats.norm.ppf((1 + LEVEL) / 2))
_PLAINLY_NOT_RANDOM = 1e-3


def intervals(decisions: Decisions, baseline: Decisions | None = None) -> Intervals:
    """Team accuracy, and its paired differences from the alternatives.

    `baseline` is an ordinary classifier with a threshold. Without it, the model alone is the
    team's own classifier.
    """
    assigned = decisions.assigned
    team = decisions.right(decisions.team_answers)
    model = decisions.right(decisions.predictions)
    alone = decisions.right((baseline or decisions).predictions)
    expert = decisions.right(decisions.answers[:, decisions.reference])
    # Where both sides of a pair are the same answer they differ by 0, whether or not it is known.
    others = np.where(assigned == KEPT, 0, team) - expert
    # The expert alone has no model to fall back on.
    abstained = decisions.consulted_answers == ABSTAINED
    if decisions.decided is None:
        others[(assigned == decisions.reference) & ~abstained] = 0
    found = Intervals(
        level=LEVEL,
        system_accuracy=_interval(np.zeros_like(team), team, (0, 1), assigned, lowest=0),
        gain_over_classifier=_interval(-alone, team, (0, 1), assigned, lowest=-1),
        gain_over_expert=_interval(
            model * (assigned == KEPT), others, (-1, 0), assigned, lowest=-1
        ),
    )
    if baseline is not None:
        found["gain_over_threshold"] = gain_over(decisions, baseline)
    return found


def gain_over(first: Decisions, second: Decisions) -> Interval | None:
    """Between two teams. The cases are stratified by the pair of handlers that they go to."""
    difference = first.right(first.team_answers) - second.right(second.team_answers)
    same_expert = (first.assigned == second.assigned) & (first.assigned != KEPT)
    same_expert &= np.isnan(difference) & (first.decided is None and second.decided is None)
    # What each model contributes is known. An expert adds 0 or 1 to the first team, and takes 0
    # or 1 from the second, so the rest is moved to centre on one half.
    known = [np.where(d.assigned == KEPT, d.right(d.predictions), 0.5) for d in (first, second)]
    exact = known[0] - known[1] - 0.5
    pairs = (first.assigned - KEPT) * (first.answers.shape[1] + 1) + second.assigned - KEPT
    return _interval(exact, np.where(same_expert, 0, difference) - exact, (0, 1), pairs, lowest=-1)


def answers_look_selected(decisions: Decisions) -> bool:
    """Whether an expert's having answered plainly depends on the label, the model or the route."""
    model_right = decisions.predictions == decisions.labels
    traits = (decisions.labels, model_right, decisions.assigned == KEPT)
    columns = (decisions.answers != NO_ANSWER).T
    level = _PLAINLY_NOT_RANDOM / len(columns)
    return any(_independence(trait, answered) < level for answered in columns for trait in traits)


def _independence(trait: np.ndarray, answered: np.ndarray) -> float:
    """The p-value of a χ² test, or 1 where there is too little to test."""
    if answered.sum() < FEWEST_ANSWERS or answered.all():
        return 1.0
    counts = stats.contingency.crosstab(trait, answered).count
    # The test is unreliable in cells that expect very few cases.
    counts = counts[stats.contingency.expected_freq(counts).min(axis=1) >= 2]
    if len(counts) < 2 or not counts.sum(axis=0).all():
        return 1.0
    return float(stats.chi2_contingency(counts).pvalue)


def _interval(
    exact: np.ndarray,
    partial: np.ndarray,
    usual_range: tuple[int, int],
    assigned: np.ndarray,
    lowest: int,
) -> Interval | None:
    """For the mean of `exact + partial`, which runs from `lowest` to 1. NaN marks an unknown.

    The variance is that of a mean of all N cases, plus that of filling in each handler's unknown
    values from its known ones. Each part is widened, as in Agresti and Coull's interval, by two
    imagined cases at each extreme, which keeps the coverage in small or lopsided samples.
    """
    # Handlers are renumbered so that the model's kept cases can have unknown values too.
    strata = np.where(np.isin(assigned, assigned[np.isnan(partial)]), assigned - KEPT, KEPT)
    filled_mean = stratified_mean(partial, strata)
    count = len(partial)
    if filled_mean is None or count < FEWEST_ANSWERS:
        return None
    extremes = np.array([lowest, lowest, 1, 1])
    total, squares, filling_variance = extremes.sum(), np.square(extremes).sum(), 0.0
    for stratum in np.unique(strata):
        base, values = exact[strata == stratum], partial[strata == stratum]
        unknown = np.isnan(values)
        widened = np.concatenate([values[~unknown], np.repeat(usual_range, 2)])
        filled = base + np.where(unknown, widened.mean(), values)
        total += filled.sum()
        squares += np.square(filled).sum() + unknown.sum() * widened.var()
        share = unknown.sum() * len(values) / count**2
        filling_variance += share * widened.var() / max((~unknown).sum(), 1)
    centre = total / (count + len(extremes))
    spread = squares / (count + len(extremes)) - centre**2
    reach = _Z * np.sqrt(spread / count + filling_variance)
    estimate = float(exact.mean() + filled_mean)
    low, high = min(centre - reach, estimate), max(centre + reach, estimate)
    return Interval(estimate=estimate, low=float(max(lowest, low)), high=float(min(1, high)))
