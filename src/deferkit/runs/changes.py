"""Whether the model or the reviewers do differently on new cases than on a run's test cases."""

from pathlib import Path

import numpy as np
from scipy.special import ndtr

from deferkit.core.answers import ABSTAINED, NO_ANSWER, answer_names
from deferkit.core.cases import KEPT
from deferkit.metrics.estimates import FEWEST_ANSWERS, design_effect
from deferkit.policy.evaluation import Evaluation
from deferkit.sheets.reading import read_sheet

_FALSE_ALARM = 0.01
# A change of less than a point is not worth a warning, unless it doubles or halves the errors.
_LEAST_CHANGE = 0.01
_AGAIN = "Fit the router again on recent cases."


def changes_since(decisions_file: Path, new: Evaluation) -> list[str]:
    """Reviewers are compared on like cases: deferred with deferred, and kept with kept."""
    sheet, now, experts = read_sheet(decisions_file), new.decisions, new.policy.task.experts
    sheet = sheet.take(np.flatnonzero(~sheet.blanks("label")))
    labels, said = sheet.text("label"), sheet.text("expert_answer")
    places = {name: place for place, name in enumerate(experts)}
    assigned = np.array([places.get(name, KEPT) for name in sheet.text("expert")])
    is_answer = ~np.isin(said, [answer_names(())[value] for value in (NO_ANSWER, ABSTAINED)])
    before = np.where(is_answer, said == labels, np.nan)
    after = np.where(now.consulted_answers == ABSTAINED, np.nan, now.right(now.consulted_answers))

    found, model = [], (sheet.text("prediction") == labels) * 1.0
    pair = (model, np.zeros(len(model))), (now.right(now.predictions), np.zeros(len(after)))
    # Outcomes of the reviewed cases alone say nothing of the model on all cases.
    if now.review_probability is None and (change := _change(*pair, now.groups, _FALSE_ALARM)):
        found.append(f"The model, or the cases that it meets, changed: it is {change}. {_AGAIN}")
    busy = [place for place in np.unique(now.assigned) if place != KEPT and len(experts) > 1]
    for place in (None, *busy):
        pair = tuple(  # type: ignore[assignment]
            (right if place is None else np.where(routes == place, right, np.nan), routes)
            for right, routes in ((before, assigned), (after, now.assigned))
        )
        level = _FALSE_ALARM / (1 if place is None else len(busy))
        if change := _change(*pair, now.groups, level):
            who = "The reviewers have" if place is None else f"The reviewer {experts[place]!r} has"
            found.append(f"{who} changed: on like cases they are {change}. {_AGAIN}")
    return found


def _change(
    before: tuple[np.ndarray, np.ndarray],
    after: tuple[np.ndarray, np.ndarray],
    groups: np.ndarray | None,
    level: float,
) -> str:
    """Each side is whether a case was right, and its stratum. The test is Mantel and Haenszel's."""
    weights, means, variance = [], [], 0.0
    for stratum in np.intersect1d(before[1], after[1]):
        old, new = (
            right[(strata == stratum) & ~np.isnan(right)] for right, strata in (before, after)
        )
        if min(len(old), len(new)) >= FEWEST_ANSWERS:
            weights.append(len(old) * len(new) / (len(old) + len(new)))
            means.append((old.mean(), new.mean()))
            variance += weights[-1] * np.append(old, new).var(ddof=1)
    if not variance:
        return ""
    then, now = np.average(means, axis=0, weights=weights)
    known = ~np.isnan(after[0])
    variance *= design_effect(after[0][known], None if groups is None else groups[known])
    z = max(0, abs(now - then) * sum(weights) - 0.5) / np.sqrt(variance)
    matters = abs(now - then) >= min(_LEAST_CHANGE, 1 - max(now, then))
    text = f"right on {now:.1%}, against {then:.1%} in training"
    return text if matters and 2 * ndtr(-z) < level else ""
