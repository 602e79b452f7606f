"""`deferkit fit` and `Deferrer` read a table in one way."""

import warnings

import numpy as np
import pandas as pd
import pytest

from deferkit import Deferrer
from deferkit.core import Answers
from deferkit.deferral import Oracle
from tests.support import record_of, rows_of, run_folders


def messy(seed, count=500):
    draws = np.random.default_rng(seed)
    x = draws.normal(size=count).round(3)
    label = np.where(x + draws.normal(size=count) > 0, "pay", "refuse")
    said = np.where(draws.random(count) < 0.85, label, draws.choice(["pay", "unsure", ""], count))
    guess = np.where(x > 0.2, "pay", "refuse")
    frame = pd.DataFrame({"x": np.where(draws.random(count) < 0.1, np.nan, x), "guess": guess})
    return frame.assign(
        region=draws.choice(["North", "north ", "South", ""], count),
        amount=draws.lognormal(size=count).round(2),
        customer=np.arange(count) // draws.choice([2, 4]),
        closed=np.where(label == "pay", "paid", "open") if seed == 0 else "open",
        outcome=np.where((draws.random(count) < 0.05) & (np.arange(count) < 400), "pending", label),
        reviewer=said,
        part=np.where(np.arange(count) < 400, "train", "test"),
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_messy_table_gives_the_same_decisions_and_warnings(seed, deferkit, tmp_path):
    (table := messy(seed)).to_csv(tmp_path / "t.csv", index=False)
    model = {"prediction": "guess"} if seed == 2 else {"model": "logistic"}
    flags = "--label outcome --expert reviewer --group customer --weight amount data.split=part"
    keys = ["model=logistic"] if seed < 2 else ["--prediction", "guess"]
    done = deferkit(
        "fit", tmp_path / "t.csv", *flags.split(), *keys, "defer_cost=0.1", "-o", tmp_path / "r"
    )
    assert done.status == 0, done.err
    (run,) = run_folders(tmp_path / "r")
    X, known = table.drop(columns=["outcome", "reviewer", "part"]), table[:400]
    with warnings.catch_warnings(record=True, action="always") as caught:
        router = Deferrer(defer_cost=0.1, **model).fit(
            X[:400], known["outcome"], known["reviewer"], "customer", X["amount"][:400]
        )
    routes, stored = router.route(X[400:]), pd.DataFrame(rows_of(run / "test_decisions.csv"))
    assert router.classes_.tolist() == ["pay", "refuse"]
    assert routes["prediction"].tolist() == stored["prediction"].tolist()
    assert routes["defer"].tolist() == stored["defer"].astype(int).tolist()
    told = [str(each.message)[:50] for each in caught if "set aside" not in str(each.message)]
    assert told == [text[:50] for text in record_of(run)["warnings"]][: len(told)]
    assert ["pending" in text for text in told] == [True, False][: 1 + (seed == 0)]


def test_a_new_cap_takes_effect_on_a_loaded_router_and_an_idle_setting_draws_a_warning(tmp_path):
    table = messy(1)
    with pytest.warns(UserWarning, match="ignore alpha, epochs, loss"):
        router = Deferrer(model="logistic", alpha=0.5, epochs=3, loss="one_vs_all").fit(
            table[["x"]], table["outcome"], table["reviewer"]
        )
    router.save(tmp_path / "r.pt")
    loaded = Deferrer.load(tmp_path / "r.pt")
    assert loaded.should_defer(table).sum() > 100
    loaded.set_params(max_defer=0.1).save(tmp_path / "r.pt")
    assert Deferrer.load(tmp_path / "r.pt").should_defer(table).sum() == 50


def test_reading_what_is_available_changes_nothing():
    oracle, none = Oracle(Answers.of((2, 1), [0, 0, 1], 0, [1, 0, 1])), Answers.of((2, 1))
    assert oracle.available.all()
    assert oracle.open_questions(none)[0].tolist() == [0, 0, 1]
