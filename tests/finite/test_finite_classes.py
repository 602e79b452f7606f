from collections import Counter
from math import comb

import numpy as np
import pytest

from deferkit.core.errors import UserError
from deferkit.finite.families import bounded_support
from deferkit.finite.hypotheses import HypothesisClass
from deferkit.finite.population import Population
from deferkit.finite.systems import Systems

OUTCOMES = [("a", 0, 0, 0.1), ("a", 1, 0, 0.3), ("b", 1, 1, 0.4), ("c", 0, 1, 0.2)]


def test_undefined_is_wrong_whatever_the_label():
    partial = HypothesisClass.from_rows(["0*2", [0, 1, 2]], "abc")
    assert (partial.is_total, partial.labels, partial.label_count) == (False, {0, 1, 2}, 3)
    mistakes = partial.mistakes(np.array([1, 1, 1]), np.array([0, 1, 2]))
    assert mistakes.tolist() == [[True, True, True], [True, False, True]]
    assert partial.disagreement().tolist() == [False, True, False]
    assert partial.take(np.array([1])).is_total


def test_bounded_support_holds_each_small_set_once():
    table = bounded_support("abcde", 2).table
    assert len(np.unique(table, axis=0)) == len(table) == sum(comb(5, k) for k in range(3))
    assert table.sum(axis=1).max() == 2


def of(*rows, points=None):
    return HypothesisClass.from_rows(rows, points)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: of(), "at least one hypothesis"),
        (lambda: of("01", "0"), "Hypothesis 2 has 1 labels for 2 points"),
        (lambda: of([0, 0.5]), "not a label"),
        (lambda: of("01", points="aa"), "a name of its own"),
        (lambda: HypothesisClass(np.array([[0.5]]), ("a",)), "whole numbers"),
        (lambda: Systems(of("01"), of("0*")), "rejectors must be 0 or 1"),
        (lambda: Systems(of("01"), of("01", points="ab")), "other points"),
        (lambda: Population.from_outcomes("abc", OUTCOMES[1:]), "sum to 1"),
        (lambda: Population.from_outcomes("ab", OUTCOMES), "not a point"),
        (lambda: Population.from_outcomes("a", [("a", -1, 0, 1)]), "whole numbers"),
        (
            lambda: Systems(of("011"), of("011")).losses(Population.from_outcomes("abc", OUTCOMES)),
            "other points",
        ),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(UserError, match=message):
        make()


def test_draws_follow_the_population_within_a_region():
    population, random = Population.from_outcomes("abc", OUTCOMES), np.random.default_rng(0)
    drawn = population.draw(6000, random, np.array([True, False, True]))
    counts = Counter(zip(drawn.columns, drawn.labels, drawn.answers, strict=True))
    assert counts == pytest.approx({(0, 0, 0): 1000, (0, 1, 0): 3000, (2, 0, 1): 2000}, abs=120)
    labelled = population.draw_labelled(10_000, random)
    assert labelled.weights == pytest.approx([1000, 3000, 4000, 2000], abs=150)
    assert not hasattr(labelled, "answers")
