"""Triples against the plain matrix that they stand for."""

import tracemalloc
from dataclasses import replace

import numpy as np

from deferkit.core import Answers, Settings
from deferkit.core.answers import AnswersBySplit
from deferkit.experts import ColumnExpert
from deferkit.methods import AnswerSource, Recipe, Staged
from deferkit.methods.building import PolicyBuilder
from deferkit.networks import Linear
from tests.support import blobs


def test_every_operation_matches_the_matrix():
    generator = np.random.default_rng(0)
    for _ in range(100):
        cases, experts = generator.integers(1, 8, size=2)
        first, second = (
            np.where(
                generator.random((cases, experts)) < generator.random(),
                generator.integers(3, size=(cases, experts)),
                -1,
            )
            for _ in "ab"
        )
        answers, rows = Answers.from_columns(first.T), generator.integers(cases, size=5)
        columns = generator.integers(experts, size=5)
        assert len(answers) == (first >= 0).sum()
        assert np.array_equal(answers.take(rows).dense(), first[rows])
        assert np.array_equal(answers.at(rows, columns), first[rows, columns])
        assert np.array_equal(
            answers.then(Answers.from_columns(second.T)).dense(), np.vstack([first, second])
        )
        rest = Answers.from_columns(np.where(first < 0, second, -1).T)
        assert np.array_equal(answers.plus(rest).dense(), np.where(first < 0, second, first))


def test_memory_follows_the_answers_and_not_cases_times_reviewers():
    dataset, reviewers = blobs(cases=100_000, features=2), 300
    recorded = {}
    for split in ("train", "validation"):
        cases = dataset.split(split)
        rows = np.arange(len(cases))
        recorded[split] = Answers.of((len(cases), reviewers), rows, rows % reviewers, cases.labels)
    names = tuple(map(str, range(reviewers)))
    dataset = replace(dataset, recorded=AnswersBySplit(recorded), recorded_experts=names)
    recipe = Recipe(Settings(epochs=1, batch_size=512, learning_rate=0.1), Staged(), Linear())

    tracemalloc.start()
    source = AnswerSource.of(ColumnExpert(), dataset, recipe)
    data = PolicyBuilder(dataset, source, recipe).pool
    data.buy(source.oracle)
    data.fingerprint()
    served = sum(int(batch.correct.sum()) for batch in data.train_dataloader())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(data.ledger), served) == (75_000, 60_000)
    # One matrix of the pool's answers would take 180 MB.
    assert peak < 50e6
