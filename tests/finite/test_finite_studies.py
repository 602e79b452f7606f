import csv
import json
from pathlib import Path

import numpy as np
import pytest

from deferkit.cli.composing import HydraCommand, config_folder
from deferkit.cli.exact import plan_of
from deferkit.core.components import build
from deferkit.core.run_folder import CONFIG_FILE, RESULT_FILE
from deferkit.finite.studies import cal_failure, interval
from deferkit.finite.study import Study, store

pytestmark = pytest.mark.slow

STUDIES = sorted(path.stem for path in (config_folder() / "study").glob("*.yaml"))
# An independent implementation's mean errors over 1,000 trials, at 5, 10 and 20 answers.
REFERENCE = {
    "joint": [0.108, 0.068, 0.038],
    "staged": [0.085, 0.055, 0.031],
    "dod": [0.029, 0.007, 0.006],
}


def configured(name, *overrides):
    (job,) = HydraCommand("exact", [f"study={name}", *overrides]).jobs()
    return plan_of(job.config)


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_keeps_the_contract(name, tmp_path):
    plan = configured(name)
    assert plan.name == name
    study = configured(name, "trials=3").study if "trials" in plan.fields else plan.study
    findings = study.run()
    assert findings.headline
    assert all(list(row) == findings.header for row in [*findings.rows, *findings.headline])

    table, figure, record = store(study, findings, tmp_path)
    assert set(tmp_path.iterdir()) == {table, figure, record}
    assert record.name not in (RESULT_FILE, CONFIG_FILE)
    assert figure.read_bytes().startswith(b"\x89PNG")
    with table.open(newline="", encoding="utf-8") as file:
        assert len(list(csv.DictReader(file))) == len(findings.rows)
    stored = json.loads(record.read_text(encoding="utf-8"))
    assert stored["format"] == 1
    assert build(stored["config"], Study, "config").run() == findings


def test_interval_agrees_with_an_independent_estimate():
    findings = configured("interval", "trials=400").study.run()
    for learner, expected in REFERENCE.items():
        mean, spread = (
            findings.column(name, learner=learner)[[4, 9, 19]]
            for name in ("mean_error", "std_error")
        )
        # Both estimates have sampling error, and the reference is rounded.
        assert (abs(mean - expected) < 3 * spread * np.sqrt(1 + 400 / 1000) + 0.0005).all()
    assert findings.column("mean_error", learner="rejector_disagreement")[-1] < 0.001
    assert not findings.warnings
    # Within distance t a threshold moves t each way, and a rejector 2t down, where y is a coin.
    assert (findings.summary["theta"], findings.summary["theta_2"]) == pytest.approx((3, 2))


@pytest.mark.parametrize(("boundary", "noise"), [(0.3, 0), (0.437, 0.1)])
def test_interval_losses_match_the_integral(boundary, noise):
    systems, population = interval.construction(boundary, 100, noise)
    classifier, rejector = np.meshgrid(*[np.arange(1, 101) / 100] * 2, indexing="ij")
    expected = (
        noise * np.minimum(rejector, boundary)
        + (1 - noise) * np.maximum(rejector - boundary, 0)
        + 0.5 * np.maximum(boundary - rejector, 0)
        + np.maximum(classifier - np.maximum(rejector, boundary), 0)
    )
    np.testing.assert_allclose(systems.losses(population), expected, atol=1e-12)


def test_a_noisy_interval_says_that_the_version_space_emptied():
    findings = configured("interval", "trials=10", "batch=5", "expert_noise=0.2").study.run()
    assert any("of dod emptied" in warning for warning in findings.warnings)


def test_capacity_gap_is_that_of_equation_73():
    for row in configured("capacity_gap").study.run().rows:
        assert row["joint_error"] == 0
        assert row["gap"] == pytest.approx((1 - row["epsilon"]) / (row["dimension"] + 1))


def test_rejector_disagreement_never_ends_where_dod_does():
    systems, _, population = cal_failure.construction()
    assert systems.losses(population).tolist() == [[0, 0], [0, 0.5]]
    findings = configured("cal_failure", "trials=10", "rounds=30").study.run()
    stuck = {"learner": "rejector_disagreement"}
    assert findings.column("disagreement", **stuck).tolist() == [0.5] * 31
    assert findings.column("answers_used", **stuck).tolist() == list(range(31))
    assert findings.column("disagreement", learner="dod").tolist() == [1, 0.5] + [0] * 29
    assert findings.column("answers_used", learner="dod").max() == 2
    assert findings.column("mean_error", learner="dod")[-1] == 0
    assert findings.summary["theta"] == np.inf


@pytest.mark.parametrize(
    ("name", "learners", "overrides", "exponent"),
    [
        ("erm_rate", "benchmark_erm,benchmark_erm_worst", [], 1),
        ("star_rate", "benchmark_erm", [], 2),
        ("star_rate", "benchmark_erm", ["star=3", "trials=500"], 2),
        ("diameter_rate", "memorising_erm", ["epsilons=[0.2,0.1]"], 2),
    ],
)
def test_measured_exponents_are_those_of_the_theorems(name, learners, overrides, exponent):
    summary = configured(name, f"learners=[{learners}]", *overrides).study.run().summary
    expected = {f"exponent_{learner}": exponent for learner in learners.split(",")}
    assert summary == pytest.approx(expected, abs=0.25)


def test_only_the_proper_learners_need_grows_on_lemma_7():
    findings = configured("proper_gap", "trials=300", "epsilons=[0.0001]").study.run()
    for learner in ("benchmark_erm", "agreement_loss_erm"):
        assert (np.diff(findings.column("samples", learner=learner)) > 0).all()
    for learner in ("source_erm", "agreement_completion"):
        assert not findings.column("samples", learner=learner).any()


@pytest.mark.parametrize("page", ["exact.md", "comparative.md"])
def test_the_manuals_example_prints_what_it_says(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/background" / page).read_text(encoding="utf-8")
    example = manual.split("```python")[1].split("```")[0]
    exec(example, {})
    assert capsys.readouterr().out == example.rpartition("# ")[2]
