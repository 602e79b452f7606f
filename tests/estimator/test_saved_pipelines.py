import os
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import loguniform
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer, StandardScaler
from torch import nn

from deferkit import Deferrer
from deferkit.classifiers.estimator_columns import details_of, restored_column
from deferkit.core.errors import UserError
from deferkit.estimator.frames import layout_of
from deferkit.policy.onnx_export import export_onnx
from deferkit.sheets.reading import read_sheet
from tests.support import assert_refused, rows_of

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(900, 3)), columns=list("abc"))
Y = (X["a"] + 0.7 * RANDOM.normal(size=900) > 0.8).to_numpy(int)
EXPERT = np.where(RANDOM.random(900) < 0.8, Y, 1 - Y)
MODEL = LogisticRegression()
HOURS = pd.Series(pd.date_range("2025-10-25 20:00", periods=60, freq="h", tz="Europe/Berlin"))
COLUMNS = {
    "ordered": pd.Categorical(["small", "large"] * 30, ["small", "medium", "large"], ordered=True),
    "codes": pd.Categorical([3, None, 1] * 20, [1, 2, 3]),
    "zoned": HOURS,
    "naive": HOURS.dt.tz_localize(None),
    "days": HOURS.dt.date,
    "flags": pd.Series([True, None, False] * 20, dtype=object).fillna(np.nan),
    "nullable": pd.array([1, None, 3] * 20, "Int32"),
    "single": np.float32([0.1, 0.7] * 30),
    "long": np.int64([2**60 + 1, 5] * 30),
    "padded": [" Private", " State"] * 30,
    "waits": pd.to_timedelta([1, 30] * 30, unit="h"),
}


def scaled(columns):
    return make_pipeline(make_column_transformer((StandardScaler(), columns)), MODEL)


STOCK = {
    "index": scaled(X.select_dtypes("number").columns),
    "mask": scaled(X.dtypes == "float64"),
    "selector": scaled(make_column_selector(dtype_include=np.number, dtype_exclude=object)),
    "voting": VotingClassifier([("one", scaled(X.columns))], voting="soft"),
    "stacking": StackingClassifier([("one", MODEL)], cv=2),
    "tuned": TunedThresholdClassifierCV(MODEL, cv=2, thresholds=10),
    "imputer": make_pipeline(IterativeImputer(), MODEL),
    "splines": make_pipeline(SplineTransformer(), MODEL),
    "search": RandomizedSearchCV(MODEL, {"C": loguniform(0.1, 1)}, n_iter=2, cv=2),
}


@pytest.mark.parametrize("name", STOCK)
def test_stock_estimators_save_and_load(tmp_path, name):
    router = Deferrer(model=STOCK[name]).fit(X[:200], Y[:200], EXPERT[:200])
    router.save(tmp_path / "router.pt")
    assert Deferrer.load(tmp_path / "router.pt").route(X).equals(router.route(X))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_comes_back_from_a_file_as_it_was_fitted(tmp_path, name, suffix):
    frame = pd.DataFrame({"id": range(60), name: COLUMNS[name]})
    getattr(frame[:30], f"to_{suffix}")(path := tmp_path / f"new.{suffix}", index=False)
    found = restored_column(
        read_sheet(path), name, layout_of(frame)[1][name], details_of(frame[name])
    )
    pd.testing.assert_series_equal(found, frame[name][:30], check_names=False, check_exact=True)


def test_xgboost_takes_a_file_with_a_blank_in_an_integer_category(deferkit, tmp_path):
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, enable_categorical=True)
    frame = X.assign(a=pd.Categorical(X["a"].round().astype(int)))
    (router := Deferrer(model=model).fit(frame, Y, EXPERT)).save(tmp_path / "router.pt")
    frame.loc[0, "a"] = None
    frame[:9].to_csv(tmp_path / "new.csv", index=False)
    done = deferkit(
        "predict", tmp_path / "router.pt", tmp_path / "new.csv", "-o", tmp_path / "o.csv"
    )
    assert done.status == 0, done.err
    found = [int(row["prediction"]) for row in rows_of(tmp_path / "o.csv")]
    assert found == router.predict(frame[:9]).tolist()


def midpoints(frame):
    return frame["a"].map(lambda cell: getattr(cell, "mid", 0)).astype(float).to_frame()


def test_a_column_that_no_file_can_give_back_is_refused(deferkit, tmp_path):
    frame = X.assign(a=pd.cut(X["a"], 6))
    model = make_pipeline(FunctionTransformer(midpoints), MODEL)
    Deferrer(model=model).fit(frame, Y, EXPERT).save(tmp_path / "router.pt")
    frame.to_csv(tmp_path / "new.csv", index=False)
    files = tmp_path / "router.pt", tmp_path / "new.csv", "-o", tmp_path / "o.csv"
    done = deferkit("predict", *files, "--trust", f"{__name__}.midpoints")
    assert_refused(done, "decides differently", "(a)")


class Signed(TransformerMixin, BaseEstimator):
    sign = 1

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return self.sign * X


class Forgetful(Signed):
    def fit(self, X, y=None):
        self.sign = -1
        return self

    def __getstate__(self):
        return {}


def test_an_estimator_that_loses_state_is_not_saved(tmp_path):
    router = Deferrer(model=make_pipeline(Forgetful(), MODEL)).fit(X, Y, EXPERT)
    with pytest.raises(UserError, match="would decide differently"):
        router.save(tmp_path / "router.pt")
    assert not list(tmp_path.iterdir())


def test_an_estimator_whose_code_has_changed_is_not_loaded(tmp_path, monkeypatch):
    Deferrer(model=make_pipeline(Signed(), MODEL)).fit(X, Y, EXPERT).save(tmp_path / "router.pt")
    monkeypatch.setattr(Signed, "sign", -1)
    with pytest.raises(UserError, match="no longer decides"):
        Deferrer.load(tmp_path / "router.pt", trusted=[f"{__name__}.Signed"])


def test_a_network_must_come_back_as_it_was(tmp_path):
    def network(activation):
        return nn.Sequential(nn.Linear(3, 8), activation, nn.Linear(8, 2))

    torch.manual_seed(0)
    router = Deferrer(model=network(nn.ReLU()), epochs=3, learning_rate=0.1).fit(X, Y, EXPERT)
    before = torch.get_rng_state()
    router.save(path := tmp_path / "router.pt")
    assert torch.get_rng_state().equal(before)
    assert Deferrer.load(path, model=network(nn.ReLU())).route(X).equals(router.route(X))
    with pytest.raises(UserError, match="no longer decides"):
        Deferrer.load(path, model=network(nn.Identity()))
    router.policy_.scorer.classifier.body[1] = nn.Identity()
    with pytest.raises(UserError, match="would decide differently"):
        router.save(tmp_path / "other.pt")


class Projecting(nn.Module):
    """Its random projection is no buffer."""

    def __init__(self, quirk, seed):
        super().__init__()
        self.projection = torch.randn(8, 16, generator=torch.Generator().manual_seed(seed))
        self.quirk, self.head = quirk, nn.Linear(16, 2)

    def forward(self, images):
        pixels = images.flatten(1)
        if self.quirk == "counts" and (pixels < -1.5).any():
            raise ValueError("Counts are not negative.")
        hidden = nn.functional.dropout(pixels @ self.projection, 0.1, self.quirk == "dropout")
        return self.head(hidden)


@pytest.mark.parametrize("quirk", ["none", "dropout", "counts"])
def test_a_tensor_outside_the_state_dict_must_be_the_same(tmp_path, quirk):
    flags = np.random.default_rng(0).integers(2, size=(300, 8)).astype(float)
    labels, path = flags[:, 0].astype(int), tmp_path / "router.pt"
    torch.manual_seed(0)
    router = Deferrer("selective", model=Projecting(quirk, 0), epochs=4, learning_rate=0.05)
    router.fit(flags, labels, labels[::-1]).save(path)
    assert Deferrer.load(path, model=Projecting(quirk, 0)).score(flags, labels) > 0.9
    with pytest.raises(UserError, match="outside its state_dict"):
        Deferrer.load(path, model=Projecting(quirk, 1))


@pytest.mark.parametrize("method", ["label_aware", "selective", "staged"])
def test_an_estimators_own_threshold_is_the_model(tmp_path, method):
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(X[:300], Y[:300])
    with warnings.catch_warnings(action="ignore"):
        router = Deferrer(method, model=model, epochs=2).fit(
            X[300:600], Y[300:600], EXPERT[300:600]
        )
    router.save(tmp_path / "router.pt")
    router = Deferrer.load(tmp_path / "router.pt")
    assert (router.predict(X) == model.predict(X)).all()
    alone = router.evaluate(X[600:], Y[600:], EXPERT[600:])["baselines"]["model_alone"]
    assert alone["system_accuracy"] == pytest.approx(model.score(X[600:], Y[600:]))


def test_a_cost_matrix_replaces_the_threshold_with_a_warning():
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.1).fit(X[:300], Y[:300])
    with pytest.warns(UserWarning, match="cost matrix replaces"):
        router = Deferrer(model=model, cost_matrix=[[0, 1], [5, 0]]).fit(X, Y, EXPERT)
    assert np.exp(router.transform_inputs(X)[:, -2:]) == pytest.approx(
        model.predict_proba(X), abs=1e-5
    )


@pytest.mark.slow
def test_onnx_tells_apart_categories_that_differ_in_case(deferkit, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frame = pd.DataFrame({"grade": np.where(X["a"] > 0.8, "A", "a")})
    (router := Deferrer(model="logistic").fit(frame, Y, EXPERT)).save(tmp_path / "router.pt")
    done = deferkit("export", tmp_path / "router.pt", "-o", tmp_path / "router.onnx")
    assert done.status == 0, done.err
    session = onnxruntime.InferenceSession(tmp_path / "router.onnx")
    (found,) = session.run(["prediction"], {"grade": np.array(["a", "A"], object)})
    assert found.tolist() == router.predict(pd.DataFrame({"grade": ["a", "A"]})).tolist() == [0, 1]


def test_an_export_turns_onnxruntimes_reports_off_before_anything_else(monkeypatch, tmp_path):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    # This router is refused, so onnxruntime never starts here.
    policy = Deferrer(model=LogisticRegression()).fit(X[["a"]], Y, EXPERT).policy_
    with pytest.raises(UserError, match="ONNX"):
        export_onnx(policy, tmp_path / "router.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
