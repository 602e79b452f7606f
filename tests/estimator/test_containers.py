"""The same values give the same decisions however they are stored, or a refusal by name."""

import datetime
import decimal
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from deferkit import Deferrer
from deferkit.core.errors import UserError


def table(count, seed):
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "flag": generator.random(count) < 0.5,
            "bit": generator.integers(2, size=count),
            "count": generator.integers(50, size=count),
            "price": generator.integers(400, size=count) / 4,
            "store": pd.Categorical(generator.integers(100, 106, count)),
            "zip": generator.choice(["01067", "02134", "10115"], count),
            "grade": generator.choice(["a", "A", "b"], count),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(generator.integers(300, size=count), "D"),
            "wait": pd.to_timedelta(generator.integers(5000, size=count), "s"),
            "slot": generator.choice([datetime.time(9), datetime.time(14, 30)], count),
        }
    )
    effects = [frame[n] == frame[n].min() for n in ("flag", "bit", "zip", "grade", "slot")]
    effects += [frame[n] > frame[n].median() for n in ("count", "price", "day", "wait")]
    score = sum(effects) + frame["store"].astype(int) % 2
    y = (score + generator.normal(size=count) > 4.7).to_numpy()
    return frame, y, y ^ (generator.random(count) < 0.2)


def arrow(kind):
    return lambda cells: pd.Series(pa.array(cells.tolist()).cast(kind), dtype=pd.ArrowDtype(kind))


NUMBERS = [
    *("float32", "Float64", "object", "str", "category", pd.SparseDtype(float)),
    arrow(pa.float16()),
    lambda cells: cells.map(lambda value: decimal.Decimal(str(value))),
]
TRUTHS = [
    *("bool", "boolean", "int8", "float64", "str", "category", "bool[pyarrow]"),
    lambda cells: cells.astype(bool).map({True: "WAHR", False: "FALSCH"}),
]
TEXTS = ["object", "string", "category", arrow(pa.large_string()), arrow(pa.binary())]
STORINGS = {
    "flag": TRUTHS,
    "bit": TRUTHS,
    "count": [*NUMBERS, "uint8", "Int64", "int32[pyarrow]"],
    "price": NUMBERS,
    "store": ["int64", "float64", "str"],
    "zip": [*TEXTS, "int64", lambda cells: cells.astype(float)],
    "grade": TEXTS,
    "day": [
        *("datetime64[s]", "datetime64[ns]", "str", "object", "category", arrow(pa.date32())),
        lambda cells: cells.dt.date,
        lambda cells: cells.dt.to_period("D"),
        lambda cells: cells.dt.strftime("%d-%b-%y"),
        lambda cells: cells.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    ],
    "wait": ["timedelta64[s]", "timedelta64[ms]", "timedelta64[ns]", "object"],
    "slot": ["str", arrow(pa.time32("s")), arrow(pa.time64("ns"))],
}
CONTAINERS = [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas]


@pytest.fixture(scope="module")
def router():
    return Deferrer(model="logistic").fit(*table(800, 0))


def stored(cells, way):
    return (
        way(cells) if callable(way) and not isinstance(way, pd.SparseDtype) else cells.astype(way)
    )


def test_every_type_of_every_column_gives_the_same_routes(router):
    new = table(100, 1)[0]
    expected = router.route(new)
    for name, ways in STORINGS.items():
        assert not router.route(new.assign(**{name: new[name].to_numpy()[::-1]})).equals(expected)
        for way in ways:
            found = router.route(new.assign(**{name: stored(new[name], way)}))
            pd.testing.assert_frame_equal(found, expected, obj=f"{name} as {way}")


def test_any_mixture_of_types_containers_and_orders_does_too(router):
    generator, new = np.random.default_rng(0), table(100, 1)[0]
    expected, tried = router.route(new), 0
    for number in range(60):
        ways = {name: ways[generator.integers(len(ways))] for name, ways in STORINGS.items()}
        frame = pd.DataFrame(
            {n: stored(new[n], ways[n]) for n in generator.permutation(list(ways))}
        )
        try:
            frame = CONTAINERS[number % 3](frame.drop(columns="day").assign(day=new["day"]))
        except (TypeError, ValueError, pa.ArrowException, pl.exceptions.PolarsError):
            continue  # that library has no such type
        pd.testing.assert_frame_equal(router.route(frame), expected, obj=str(ways))
        tried += 1
    assert tried > 40


@pytest.mark.parametrize(
    ("name", "way"),
    [
        ("wait", lambda cells: cells.dt.total_seconds()),
        ("count", lambda cells: pd.to_timedelta(cells, "s")),
        ("count", lambda cells: pd.to_datetime(cells, unit="D")),
        ("price", lambda cells: cells.map(lambda value: [value])),
        ("day", "int64"),
    ],
)
def test_a_type_with_another_meaning_is_refused_by_name(router, name, way):
    new = table(20, 1)[0]
    with pytest.raises(UserError, match=repr(name)):
        router.route(new.assign(**{name: stored(new[name], way)}))


def test_an_estimator_of_ones_own_gets_the_types_that_it_was_fitted_to():
    (old, y, expert), new, names = table(400, 0), table(50, 1)[0], ["flag", "store", "count"]
    coding = make_column_transformer((OneHotEncoder(), names[:2]), remainder="passthrough")
    with warnings.catch_warnings(action="ignore"):
        router = Deferrer(model=make_pipeline(coding, LogisticRegression())).fit(
            old[names], y, expert
        )
    other = pl.from_pandas(new[names[::-1]].astype({"flag": int, "store": str, "count": float}))
    pd.testing.assert_frame_equal(router.route(other), router.route(new[names]))
