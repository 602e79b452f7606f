from dataclasses import replace

import numpy as np
import pytest

from deferkit import experts
from deferkit.core.errors import UserError
from deferkit.data.half_spaces import HalfSpaces
from deferkit.data.interval import Interval
from tests.support import blobs, choices, component

PLAIN = blobs(cases=20_000, classes=10)
EVERY = PLAIN.train.then(PLAIN.validation).then(PLAIN.test)
SUBCLASSES = 10 * EVERY.labels + np.random.default_rng(0).integers(10, size=len(EVERY))
DATA = replace(PLAIN, subclasses=dict(zip(EVERY.ids, SUBCLASSES, strict=True)))
# These hold real people's answers, and are tested with files in their own formats.
REAL = {"function", "cifar10n", "cifar10h", "column", "person"}


def answers(expert, dataset=DATA, seed=0):
    return expert.answers(dataset, "train", seed)


def accuracy_by_class(given):
    labels = DATA.train.labels
    return [np.mean(given[labels == label] == label) for label in range(10)]


@pytest.mark.parametrize("name", sorted(set(choices("expert")) - REAL))
def test_an_answer_is_fixed_by_seed_and_case(name):
    on_interval = name == "interval"
    dataset = {"interval": Interval().load(0), "half_space": HalfSpaces().load(0)}.get(name, DATA)
    expert = component("expert", name, experts.Expert, **({"boundary": 0.3} if on_interval else {}))
    every = expert.answers(dataset, "test", 0)
    assert every.shape == (len(dataset.test), len(expert.names(dataset)))
    assert set(np.unique(every)) <= set(range(len(dataset.classes)))
    some = np.arange(len(dataset.test))[::-7]
    fewer = replace(dataset, test=dataset.test.take(some))
    assert np.array_equal(expert.answers(fewer, "test", 0), every[some])
    assert on_interval or not np.array_equal(expert.answers(dataset, "test", 1), every)


def test_the_class_subset_expert_is_the_papers():
    given = answers(experts.ClassSubsetExpert(k=5))[:, 0]
    assert accuracy_by_class(given) == pytest.approx([1] * 5 + [0.1] * 5, abs=0.03)
    guesses = np.bincount(given[DATA.train.labels >= 5])
    assert guesses / guesses.sum() == pytest.approx([0.1] * 10, abs=0.015)


def test_the_subclass_expert_knows_whole_subclasses_by_the_seed_and_guesses_on_the_rest():
    def known(split, seed=0, **options):
        cases = DATA.split(split)
        given = experts.SubclassExpert(**options).answers(DATA, split, seed)[:, 0]
        return set(range(100)) - {DATA.subclasses[c] for c in cases.ids[given != cases.labels]}

    assert len(known("train")) == 60
    assert known("train") == known("test") != known("train", seed=1)
    assert [len(known("train", known=count)) for count in (0, 90, 100)] == [0, 90, 100]
    unknown = ~np.isin(SUBCLASSES[: len(DATA.train)], [*known("train")])
    guesses = answers(experts.SubclassExpert())[unknown, 0]
    assert np.bincount(guesses) / len(guesses) == pytest.approx([0.1] * 10, abs=0.02)
    assert np.mean(guesses == DATA.train.labels[unknown]) == pytest.approx(0.1, abs=0.02)
    with pytest.raises(UserError, match="Use data=cifar100_superclasses"):
        answers(experts.SubclassExpert(), PLAIN)


def test_the_confusion_expert_follows_its_matrix():
    matrix = np.random.default_rng(0).dirichlet(np.full(10, 0.3), size=10)
    given = answers(experts.ConfusionExpert(matrix=tuple(map(tuple, matrix))))[:, 0]
    for label in range(10):
        seen = np.bincount(given[DATA.train.labels == label], minlength=10)
        assert seen / seen.sum() == pytest.approx(matrix[label], abs=0.05)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_region_expert_is_right_on_its_side(noise):
    right = answers(experts.RegionExpert(share=0.3, noise=noise))[:, 0] == DATA.train.labels
    brightness = DATA.train.inputs.astype(float).sum(axis=1)
    inside = brightness > np.quantile(brightness, 0.7)
    assert right[inside].mean() == pytest.approx(1 - noise, abs=0.02)
    assert right[~inside].mean() == pytest.approx(noise, abs=0.02)


def test_the_interval_expert_is_right_exactly_where_labels_are_coins():
    dataset = Interval().load(0)
    x, labels = dataset.train.inputs[:, 0], dataset.train.labels
    assert np.array_equal(answers(experts.IntervalExpert(), dataset)[:, 0] == labels, x <= 0.3)
    assert labels[x > 0.3].all()
    assert labels[x <= 0.3].mean() == pytest.approx(0.5, abs=0.06)


def test_specialists_know_their_own_classes_and_guess_independently():
    given = answers(experts.Team(size=3, k=3))
    for member in range(3):
        expected = [1 if label // 3 == member else 0.1 for label in range(10)]
        assert accuracy_by_class(given[:, member]) == pytest.approx(expected, abs=0.04)
    unknown = DATA.train.labels == 9
    assert np.mean(given[unknown, 0] == given[unknown, 1]) < 0.15


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda: experts.ClassSubsetExpert(k=11), "expert.k"),
        (lambda: experts.SubclassExpert(known=101), "expert.known is 101"),
        (lambda: experts.SubclassExpert(known=-1), "from 0 to 100"),
        (lambda: experts.ConfusionExpert(matrix=((0.5, 0.4),)), "sum to 1"),
        (lambda: experts.ConfusionExpert(matrix=((1.0,),)), "10 rows"),
        (lambda: experts.RegionExpert(direction="colour"), "colour images"),
        (experts.IntervalExpert, "one feature"),
    ],
)
def test_an_expert_that_does_not_fit_says_so(make, phrase):
    with pytest.raises(UserError, match=phrase):
        answers(make())


def test_on_half_spaces_a_linear_team_can_be_perfect():
    from sklearn.svm import SVC

    from deferkit.experts.simulated import sides

    dataset = HalfSpaces(cases=6000, features=5).load(0)
    train, said = dataset.train, experts.HalfSpaceExpert().answers(dataset, "train", 0)[:, 0]
    own = sides(train.inputs, train.inputs, 0)[0]
    assert 0.2 <= own.mean() <= 0.8
    assert (said == train.labels)[own].all()
    assert (said == train.labels)[~own].mean() == pytest.approx(0.7, abs=0.03)
    for inputs, targets in ((train.inputs, own), (train.inputs[~own], train.labels[~own])):
        few = inputs[:500], targets[:500]
        assert SVC(kernel="linear", C=1e5).fit(*few).score(*few) == 1
