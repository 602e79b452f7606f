import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from deferkit import Deferrer, UserError
from deferkit.networks import MLP
from tests.tabular import loans

FEATURES = ["region", "income", "debt"]
TRAIN, TEST = loans(answered=0.1), loans(1000, seed=1)
NUMBERS = np.random.default_rng(0).normal(size=(300, 3))
LABELS = np.where(NUMBERS[:, 0] > 0, 7, -1)
ANSWERS = np.where(NUMBERS[:, 1] > 0, LABELS, np.nan)


@pytest.fixture(scope="module")
def router():
    return Deferrer(model=MLP(width=32), epochs=8).fit(
        TRAIN[FEATURES], TRAIN["outcome"], TRAIN["reviewer"]
    )


def test_a_data_frame_with_few_answers_gives_a_better_team(router):
    predicted, deferred = router.predict(TEST), router.should_defer(TEST)
    figures = router.evaluate(TEST, TEST["outcome"], TEST["reviewer"])
    team = np.where(deferred, TEST["reviewer"], predicted) == TEST["outcome"]
    assert figures["system_accuracy"] == team.mean() > 0.92
    assert figures["classifier_accuracy"] == router.score(TEST, TEST["outcome"]) < 0.83
    assert figures["intervals"]["gain_over_expert"]["low"] > 0
    assert np.array_equal(router.classes_[router.predict_proba(TEST).argmax(axis=1)], predicted)
    assert router.feature_names_in_.tolist() == FEATURES


def test_saving_and_pickling_keep_decisions_and_parameters(router, tmp_path):
    router.save(tmp_path / "router.pt")
    for again in (Deferrer.load(tmp_path / "router.pt"), pickle.loads(pickle.dumps(router))):
        assert again.route(TEST).equals(router.route(TEST))
        assert again.get_params() == router.get_params()


def test_arrays_keep_their_label_type_and_nan_means_not_asked():
    router = Deferrer("staged", epochs=10, learning_rate=0.03).fit(NUMBERS, LABELS, ANSWERS)
    assert router.classes_.tolist() == [-1, 7]
    assert router.predict(NUMBERS).dtype == LABELS.dtype
    assert router.score(NUMBERS.tolist(), LABELS) > 0.9
    assert router.route(NUMBERS)["expert_confidence"].mean() > 0.8
    assert np.array_equal(
        clone(router).fit(NUMBERS, LABELS, ANSWERS).predict_proba(NUMBERS),
        router.predict_proba(NUMBERS),
    )


def test_it_works_inside_a_pipeline_and_a_search():
    pipeline = make_pipeline(StandardScaler(), Deferrer(epochs=3))
    search = GridSearchCV(pipeline, {"deferrer__learning_rate": [1e-7, 0.03]}, cv=2)
    search.fit(NUMBERS, LABELS, deferrer__expert=ANSWERS)
    assert search.best_params_ == {"deferrer__learning_rate": 0.03}


def test_the_cap_holds_for_a_batch_and_on_average_for_single_cases():
    router = Deferrer(max_defer=0.2, epochs=8).fit(
        TRAIN[FEATURES], TRAIN["outcome"], TRAIN["reviewer"]
    )
    assert router.should_defer(TEST).sum() == 200
    lone = [router.should_defer(TEST[row : row + 1])[0] for row in range(200)]
    assert np.mean(lone) == pytest.approx(0.2, abs=0.09)


def test_suggestions_start_from_nothing_and_never_repeat():
    table, answers = loans(600), np.full(600, None)
    router = Deferrer(epochs=30)
    for _ in range(3):
        rows = router.suggest_queries(table[FEATURES], table["outcome"], answers, n=15)
        assert len(set(rows)) == 15
        assert pd.isna(answers[rows]).all()
        answers[rows] = table["reviewer"].to_numpy()[rows]
    router.fit(table[FEATURES], table["outcome"], answers)
    figures = router.evaluate(TEST, TEST["outcome"], TEST["reviewer"])
    assert figures["system_accuracy"] > figures["classifier_accuracy"] + 0.1


def test_a_team_is_routed_by_name_within_its_capacities():
    wrong = 6 - LABELS
    team = pd.DataFrame(
        {
            "left": np.where(NUMBERS[:, 1] < 0, LABELS, wrong),
            "right": np.where(NUMBERS[:, 1] > 0, LABELS, wrong),
        }
    )
    blind = NUMBERS[:, 1:]
    router = Deferrer(capacity=[0.1, 0.3], epochs=3).fit(blind, LABELS, team)
    experts = router.route(blind)["expert"]
    assert ((experts == "left").sum(), (experts == "right").sum()) == (30, 90)
    assert (NUMBERS[experts == "left", 1] < 0).all()
    _, whom = router.suggest_queries(
        blind, LABELS, team.assign(right=None), n=4, return_experts=True
    )
    assert set(whom) == {"right"}


@pytest.mark.parametrize(
    ("settings", "data", "phrase"),
    [
        ({}, (NUMBERS, LABELS, np.full(300, np.nan)), "no answer"),
        ({}, (NUMBERS, LABELS, ANSWERS[:-1]), "300 cases"),
        ({}, (NUMBERS, LABELS, [7] * 299 + [3]), "3 in row 299"),
        ({}, (NUMBERS, np.ones(300), ANSWERS), "one class"),
        ({}, (NUMBERS, NUMBERS[:, 0], ANSWERS), "continuous"),
        ({}, (NUMBERS[:, 0], LABELS, ANSWERS), "1 dimension"),
        ({"method": "magic"}, (NUMBERS, LABELS, ANSWERS), "label_aware"),
        ({"max_defer": 3}, (NUMBERS, LABELS, ANSWERS), "max_defer"),
        ({"model": "cnn-20"}, (NUMBERS, LABELS, ANSWERS), "needs images"),
    ],
)
def test_mistakes_are_named(settings, data, phrase):
    with pytest.raises(UserError, match=phrase):
        Deferrer(**settings).fit(*data)


def test_calls_out_of_order_are_refused():
    with pytest.raises(NotFittedError):
        Deferrer().should_defer(NUMBERS)


def test_mixed_column_names_and_boolean_labels():
    frame, truth = pd.DataFrame(NUMBERS, columns=["a", "b", 7]), LABELS > 0
    router = Deferrer(epochs=2).fit(frame, truth, np.where(NUMBERS[:, 1] > 0, truth, np.nan))
    assert router.predict(frame).dtype == bool
    assert router.route(frame[[7, "b", "a"]]).equals(router.route(frame))


def test_imputed_answers_let_a_joint_model_train_on_every_row():
    few = loans(answered=0.03)

    def team(impute):
        router = Deferrer("joint", alpha=1, epochs=8, impute_answers=impute)
        router.fit(few[FEATURES], few["outcome"], few["reviewer"])
        return router.evaluate(TEST, TEST["outcome"], TEST["reviewer"])["system_accuracy"]

    assert team(True) > team(False) + 0.05
