import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

from deferkit.core.errors import UserError
from deferkit.finite.comparative import constructions, hard_distributions
from deferkit.finite.comparative.completion import completed
from deferkit.finite.comparative.dimensions import find_dimensions
from deferkit.finite.comparative.learners import LEARNERS, make_learner
from deferkit.finite.comparative.pair import ClassPair
from deferkit.finite.comparative.sample_need import excess_losses, fitted_exponent, sample_need
from deferkit.finite.hypotheses import HypothesisClass
from deferkit.finite.population import Labelled
from tests.finite import literal_dimensions as literal
from tests.finite.literal_dimensions import pair_of, random_rows, rows_of, small_classes


def witness(pair, name):
    return find_dimensions(pair, [name])[name].witness


def labelled_by(hypothesis, weights):
    columns = [x for x, label in enumerate(hypothesis) if label != "*"]
    labels = [int(hypothesis[x]) for x in columns]
    return Labelled(np.array(columns, int), np.array(labels, int), weights[columns])


def outputs(name, pair, sample, truth=None, repeats=400):
    counts = np.tile(sample.weights[:, None], repeats)
    predictions = make_learner(name, pair).learn(truth or sample, counts, np.random.default_rng(0))
    return Counter(rows_of(HypothesisClass(predictions, pair.points)))


def loss(cases, *hypotheses):
    """The weight of the cases that any of the hypotheses gets wrong."""
    each = zip(cases.columns, cases.labels, cases.weights, strict=True)
    return sum(weight for x, y, weight in each if any(h[x] != str(y) for h in hypotheses))


def minimisers(candidates, cost):
    best = min(map(cost, candidates))
    return [candidate for candidate in candidates if cost(candidate) == best]


@pytest.mark.parametrize("seed", range(24))
def test_each_learner_returns_just_what_its_definition_allows(seed):
    random = np.random.default_rng(seed)
    source, benchmark = (random_rows(random, 4, 5, 2 + seed % 2, seed % 3 / 8) for _ in range(2))
    pair = pair_of(source, benchmark)
    sample = labelled_by(source[0], random.integers(3, size=5))
    truth = labelled_by(source[0], random.dirichlet(np.ones(5)))
    seen = {x for x, count in zip(sample.columns, sample.weights, strict=True) if count}

    def erm(hypotheses):
        return minimisers(hypotheses, lambda h: loss(sample, h))

    def memorised(hypotheses):
        return ["".join(source[0][x] if x in seen else h[x] for x in range(5)) for h in hypotheses]

    pairs = minimisers(list(product(source, benchmark)), lambda both: loss(sample, *both))
    allowed = {
        "benchmark_erm": erm(benchmark),
        "source_erm": erm(source),
        "agreement_loss_erm": [b for _, b in pairs],
        "agreement_loss_source_erm": [s for s, _ in pairs],
        "memorising": memorised(benchmark),
        "memorising_erm": memorised(erm(benchmark)),
        "agreement_memorising": memorised(literal.agreement_class(source, benchmark)),
    }
    for name, expected in allowed.items():
        assert set(outputs(name, pair, sample)) == set(expected), name
        (worst,) = outputs(name + "_worst", pair, sample, truth, repeats=1)
        assert loss(truth, worst) == pytest.approx(max(loss(truth, h) for h in expected)), name

    unseen_changed = np.where(sample.weights > 0, sample.labels, 1 - sample.labels.clip(max=1))
    altered = Labelled(sample.columns, unseen_changed, sample.weights)
    for name in LEARNERS:
        assert outputs(name, pair, sample, repeats=5) == outputs(name, pair, altered, repeats=5)


def test_random_ties_are_uniform():
    nothing = labelled_by("00", np.zeros(2))
    counts = outputs("benchmark_erm", constructions.observation_1(2), nothing, repeats=4000)
    assert list(counts.values()) == pytest.approx([1000] * 4, abs=100)


def test_a_completion_extends_every_hypothesis_and_is_small():
    classes = [rows for seed in range(60) for rows in small_classes(seed)]
    classes += [random_rows(np.random.default_rng(seed), 60, 7, 2, 0.8) for seed in range(10)]
    for rows in classes:
        total = rows_of(completed(HypothesisClass.from_rows(rows)))
        assert "*" not in "".join(total)
        for h in rows:
            assert any(all(a in ("*", b) for a, b in zip(h, g, strict=True)) for g in total)
        if set(literal.labels_of(rows)) <= {"0", "1"}:
            points = range(len(rows[0]))
            shattered = sum(literal.shatters(rows, u, "01") for u in literal.subsets(points))
            corrections = int(math.log2(shattered))
            assert len(total) <= sum(math.comb(len(points), n) for n in range(corrections + 1))


def test_erm_fails_on_a_partial_class_that_its_completion_learns_at_once():
    ones = HypothesisClass.from_rows(product("1*", repeat=8))
    pair, uniform = ClassPair(ones, ones), labelled_by("1" * 8, np.full(8, 1 / 8))
    needs = {
        name: sample_need(make_learner(name, pair), ones, [uniform], epsilon=0.1, delta=0.1).samples
        for name in ("source_erm", "source_completion", "agreement_completion")
    }
    assert needs.pop("source_erm") > 8
    assert set(needs.values()) == {0}


@pytest.mark.parametrize("bounded", ["source_vc", "benchmark_diameter", "agreement_diameter"])
def test_theorem_15s_learner_needs_no_case_on_example_4(bounded):
    pair, random = constructions.example_4(3, bounded), np.random.default_rng(0)
    learner = make_learner("fast_rate_worst", pair)
    for source in rows_of(pair.source):
        truth = labelled_by(source, random.dirichlet(np.ones(len(source))))
        assert excess_losses(learner, pair.benchmark, truth, 0, 1, random) <= 1e-12


def test_without_a_star_one_benchmark_hypothesis_is_right_wherever_any_is():
    """So a sample that shows each point once is enough, however the points are weighted."""
    outcomes = set()
    for seed in range(200):
        source, benchmark = small_classes(seed)
        pair = pair_of(source, benchmark)
        errors = [
            [{x for x, y in enumerate(s) if y not in ("*", b[x])} for b in benchmark]
            for s in source
        ]
        dominated = all(set.intersection(*sets) in sets for sets in errors)
        assert dominated == (witness(pair, "mutual_star") is None)
        outcomes.add(dominated)
    assert outcomes == {True, False}


def need_on(name, pair, distributions, epsilon, trials=20_000):
    learner = make_learner(name, pair)
    limits = {"epsilon": epsilon, "delta": 0.1, "trials": trials}
    return sample_need(learner, pair.benchmark, distributions, **limits)


def least_size(failure):
    return next(n for n in range(10**5) if failure(n) <= 0.1)


def test_the_need_on_example_1_is_that_of_a_biased_coin():
    pair = constructions.example_1()
    distributions = hard_distributions.theorem_10(witness(pair, "mutual_star"), 0.05)
    np.testing.assert_allclose(
        [each.weights for each in distributions], [[0.45, 0.55], [0.55, 0.45]]
    )
    exact = least_size(
        lambda n: (binom.cdf(n // 2, n, 0.55) + binom.cdf((n - 1) // 2, n, 0.55)) / 2
    )
    need = need_on("benchmark_erm", pair, distributions, 0.05)
    assert need.low <= need.samples <= need.high
    assert need.samples == pytest.approx(exact, rel=0.06)


def test_the_need_on_lemma_5_is_the_wait_for_the_light_point():
    pair = constructions.observation_1(2)
    distributions = [hard_distributions.lemma_5(witness(pair, "one_sided_graph"), 0.01)]
    for name, chance_wrong in (("benchmark_erm_worst", 1), ("benchmark_erm", 0.5)):
        exact = math.ceil(math.log(0.1 / chance_wrong) / math.log(0.98))
        assert need_on(name, pair, distributions, 0.01).samples == pytest.approx(exact, rel=0.04)


def test_the_need_on_lemma_7_is_a_coupon_collectors():
    pair, epsilon = constructions.lemma_7(4), 1e-4
    each = 8 * (2 * epsilon / (1 - math.exp(-1 / 24))) / 4

    def failure(n):
        # With neither light point seen, 5 guesses in 6 are wrong. With one, 2 in 3.
        neither = (1 - 2 * each) ** n
        return 5 / 6 * neither + 2 / 3 * 2 * ((1 - each) ** n - neither)

    need = need_on("benchmark_erm", pair, [hard_distributions.lemma_7(pair, 3, epsilon)], epsilon)
    assert need.samples == pytest.approx(least_size(failure), rel=0.04)


def test_theorem_10s_printed_gap_leaves_every_guess_within_epsilon():
    pair = constructions.single_star(3)
    printed = hard_distributions.theorem_10(witness(pair, "mutual_star"), 0.02 / 2)
    assert sorted(printed[0].weights) == pytest.approx([1.02 / 4 - 0.02, *[1.02 / 4] * 3])
    assert need_on("benchmark_erm_worst", pair, printed, 0.02, trials=10).samples == 0


@pytest.mark.parametrize(("benchmark", "cases"), [(["0"], 0), (["0", "1"], 1)])
def test_lemma_5_fails_below_dimension_2(benchmark, cases):
    pair, only = pair_of(["0"], benchmark), labelled_by("0", np.ones(1))
    assert len(witness(pair, "one_sided_graph").points) == cases
    assert need_on("benchmark_erm_worst", pair, [only], 1e-6, trials=10).samples == cases
    with pytest.raises(UserError, match="at least 2"):
        hard_distributions.lemma_5(witness(pair, "one_sided_graph"), 0.01)


def test_a_learner_that_never_gets_there_is_reported():
    unrealizable = [labelled_by("1", np.ones(1))]
    with pytest.raises(UserError, match="still fails"):
        need_on("source_erm", pair_of(["0"], ["1"]), unrealizable, 0.1, trials=2)


def test_the_exponent_of_a_power_law():
    epsilons = np.array([0.1, 0.05, 0.01])
    assert fitted_exponent(epsilons, 7 / epsilons**1.5) == pytest.approx(1.5)
    assert fitted_exponent(epsilons, np.array([3, 3, 3])) == 0
    assert fitted_exponent(epsilons, np.array([0, 1, 2])) is None
    assert fitted_exponent(epsilons[:1], np.array([5])) is None
