"""Each script in examples/ runs, and its team beats what it has to."""

import runpy

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def test_own_dataset(run):
    figures = run("own_dataset")["figures"]
    assert figures["test_team_accuracy"] > max(0.85, figures["test_classifier_accuracy"])


def test_live_dod(run):
    names = run("live_dod")
    assert len(names["data"].ledger) == 50
    assert names["team"] > 0.85


@pytest.mark.parametrize("name", ["own_loss", "own_method"])
def test_own_part(run, name):
    assert run(name)["figures"]["intervals"]["gain_over_classifier"]["low"] > 0
