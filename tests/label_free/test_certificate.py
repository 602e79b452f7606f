import numpy as np
import pandas as pd
import pytest
from scipy import stats

from deferkit import Deferrer
from deferkit.deferral.agreement import DEFER_ALL, Sample, certified_threshold, kept_with


def allowed_misses(trials, confidence):
    return stats.binom.ppf(0.999, trials, 1 - confidence)


@pytest.mark.parametrize("count", [59, 200, 500])
def test_it_keeps_as_many_disagreements_as_the_binomial_test_allows(count):
    gain, differs = np.linspace(0, 1, count), np.arange(count) % 3 == 2
    threshold = certified_threshold(Sample(gain, differs), 0.95, 0.95)
    allowed = np.flatnonzero(stats.binom.cdf(np.arange(count), count, 0.05) <= 0.05)[-1]
    assert (gain <= threshold).sum() == 3 * allowed + 2


def test_58_answers_certify_nothing():
    sample = Sample(np.zeros(58), np.zeros(58, bool))
    assert certified_threshold(sample, 0.95, 0.95) == DEFER_ALL
    assert sample.answers_needed(0.95, 0.95) == 59


@pytest.mark.parametrize("size", [1, 5, 20])
@pytest.mark.parametrize("power", [0, 2], ids=["useless confidence", "useful confidence"])
def test_the_target_is_seldom_missed(size, power):
    """A group shares its disagreement and nearly its gain, which is the worst case."""
    random, risks, trials = np.random.default_rng(size), [], 400
    for _ in range(trials):
        gain = random.random(150)
        differs = random.random(150) < 0.4 * gain**power
        groups = None if size == 1 else np.arange(150).repeat(size)
        gains = gain.repeat(size) + 1e-4 * random.random(150 * size)
        threshold = certified_threshold(Sample(gains, differs.repeat(size), groups), 0.9, 0.9)
        risks.append(0.4 * max(threshold, 0) ** (power + 1) / (power + 1))
    assert (np.array(risks) > 0.1).sum() <= allowed_misses(trials, 0.9)
    assert np.mean(risks) > 0.06


def test_the_outlook_foresees_what_more_answers_keep():
    random = np.random.default_rng(0)

    def sample(count):
        gain = random.random(count)
        return Sample(gain, random.random(count) < 0.5 * gain**2)

    pool = random.random(5000)
    foreseen = [kept_with(1000, sample(200), pool, 0.95, 0.95) for _ in range(100)]
    kept = [certified_threshold(sample(1000), 0.95, 0.95) for _ in range(100)]
    assert np.mean(foreseen) == pytest.approx(np.mean(kept), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("scores", [[0.9], [0.6, 0.9]], ids=["one score", "two scores"])
def test_tied_scores_are_split_and_keep_the_target_on_new_cases(scores):
    """Keeping a whole tie would miss the target, and keeping none of it would save nothing."""
    random, risks, kept, trials = np.random.default_rng(0), [], [], 40

    def table(count):
        answers = random.choice(["a", "b"], count)
        return pd.DataFrame({"said": answers, "score": random.choice(scores, count)})

    for seed in range(trials):
        X = table(300)
        expert = np.where(random.random(300) < 0.25, X.said.map({"a": "b", "b": "a"}), X.said)
        router = Deferrer(agreement=0.9, prediction="said", confidence="score", random_state=seed)
        kept.append(1 - router.fit(X, None, expert).should_defer(table(20_000)).mean())
        risks.append(0.25 * kept[-1])
    assert (np.array(risks) > 0.1).sum() <= allowed_misses(trials, 0.95)
    assert np.mean(kept) > 0.25
