"""Intervals and bounds, by simulation, where the answers or the cases are no simple sample."""

import numpy as np
import pytest

from deferkit.core.task import Costs
from deferkit.deferral.error_bound import CalibrationSet, bounded
from deferkit.metrics.decisions import Decisions
from deferkit.metrics.estimates import Selection
from deferkit.metrics.intervals import intervals
from deferkit.metrics.sampling import kinds_of


def world(generator, cases, size=1):
    """Hard cases are deferred. The rows of a group of `size` share their luck."""
    traits = generator.normal(size=(cases // size, 4)).repeat(size, axis=0)
    luck = generator.random((2, cases // size)).repeat(size, axis=1)
    hard = traits[:, 0]
    model = luck[0] < 1 / (1 + np.exp(1.5 * hard - 1.5))
    expert = luck[1] < 1 / (1 + np.exp(hard + traits[:, 1] - 2.5))
    groups = np.arange(cases) // size if size > 1 else None
    routes, answers = (hard > 0.5) - 1, ~expert[:, None] * 1
    return Decisions(np.zeros(cases, int), ~model * 1, routes, answers, groups=groups), traits


TRUTH = {
    name: found["estimate"]
    for name, found in intervals(world(np.random.default_rng(0), 2_000_000)[0]).items()
    if name != "level"
}
CHANCES = {
    "all": lambda traits: 1,
    "deferred only": lambda traits: 0.2 * (traits[:, 0] > 0.5),
    "flagged, and an audit": lambda traits: np.where(traits[:, 1] > 0.3, 0.9, 0.15),
    "smooth": lambda traits: 1 / (1 + np.exp(1 - traits[:, 0] - traits[:, 1])),
    "flagged only": lambda traits: traits[:, 1] > 0,
}


def simulated(design, cases, size, repeats):
    generator, found = np.random.default_rng(1), []
    for _ in range(repeats):
        whole, traits = world(generator, cases, size)
        answered = generator.random(cases) < CHANCES[design](traits)
        kinds = kinds_of(answered, whole.assigned >= 0, traits)[:, None]
        whole.answers[~answered] = -1
        object.__setattr__(whole, "selection", Selection(kinds) if kinds.any() else None)
        found.append(intervals(whole))
    return found


@pytest.mark.parametrize(
    ("design", "cases", "size", "repeats"),
    [
        ("all", 600, 6, 1000),
        ("all", 600, 30, 1000),
        ("deferred only", 1000, 1, 200),
        ("flagged, and an audit", 1000, 1, 200),
        ("smooth", 1500, 1, 200),
        ("flagged only", 1000, 1, 100),
    ],
)
def test_the_intervals_cover_the_truth(design, cases, size, repeats):
    found = simulated(design, cases, size, repeats)
    for name, truth in TRUTH.items():
        low, high = np.array([(f[name]["low"], f[name]["high"]) for f in found]).T
        assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    team = [f["system_accuracy"] for f in found]
    estimates = [each["estimate"] for each in team if each["estimate"] is not None]
    if design == "flagged only":
        assert not estimates
    else:
        assert len(estimates) > 0.9 * repeats
        assert np.mean(estimates) == pytest.approx(TRUTH["system_accuracy"], abs=0.01)
        widths = [each["high"] - each["low"] for each in team]
        assert np.median(widths) < 1.7 * (2 * 1.96 * np.std(estimates))


def test_a_random_sample_is_seldom_taken_for_a_selected_one():
    generator = np.random.default_rng(0)
    worlds = [world(generator, 600) for _ in range(100)]
    found = [kinds_of(generator.random(600) < 0.3, d.assigned >= 0, t).any() for d, t in worlds]
    assert sum(found) <= 3


def test_a_saving_on_rare_dear_mistakes_is_covered():
    generator, costs, hits = np.random.default_rng(0), Costs((0.05,), ((0, 1), (20, 0))), []
    for _ in range(1000):
        labels = (generator.random(500) < 0.05) * 1
        routes = (generator.random(500) < np.where(labels, 0.6, 0.1)) - 1
        answers = np.where(generator.random(500) < 0.9, labels, 1 - labels)[:, None]
        found = intervals(Decisions(labels, 0 * labels, routes, answers), None, costs, 2)
        saving = 0.05 * 0.6 * (0.9 * 20 - 0.05) - 0.95 * 0.1 * (0.1 + 0.05)
        pairs = (found["saving_over_classifier"], saving), (found["system_cost"], 1 - saving)
        hits.append([each["low"] <= truth <= each["high"] for each, truth in pairs])
    assert np.mean(hits, axis=0).min() >= 0.94


@pytest.mark.parametrize(("cases", "size", "flattery"), [(500, 1, 0), (500, 1, 0.5), (3000, 6, 0)])
def test_the_bound_on_kept_errors_holds_as_often_as_it_says(cases, size, flattery):
    """A case's chance of error is 0.3·u², so keeping those below u gives an error of 0.1·u²."""
    generator, reaches = np.random.default_rng(0), []

    def drawn():
        place, luck = generator.random((2, cases // size)).repeat(size, axis=1)
        error = 0.3 * place**2
        return CalibrationSet(1 - error * (1 - flattery), luck < error, np.arange(cases) // size)

    for _ in range(600):
        least = bounded(drawn(), drawn(), 0.05, 0.95).least_confidence
        reaches.append(0 if least is None else min(1, (1 - least) / (1 - flattery) / 0.3) ** 0.5)
    assert np.mean(0.1 * np.square(reaches) > 0.05) <= 0.06
    assert np.mean(reaches) > 0.4  # of the 0.71 that could be kept with endless cases
