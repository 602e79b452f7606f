"""scripts/reproduce, and the results that the manual took from it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from deferkit.cli.composing import HydraCommand
from deferkit.core.errors import UserError
from scripts import reproduce
from scripts import reproduce_findings as findings
from tests.data.test_cifar10_formats import write_parquet
from tests.report.made_up_runs import code, make_run
from tests.support import ROOT, record_of, run_folders

CURVES = pd.DataFrame(
    {"learner": ["joint", "staged", "dod"], "budget": 10, "mean_error": 0.1, "std_error": 0.01}
)


def made_up(slopes):
    """Each seed has its own level, and a gap that changes by its slope with each tenfold size."""
    rows = [
        (method, f"m{power}", 10**power, seed, 0.5 + 0.1 * seed + gap)
        for seed, slope in enumerate(slopes)
        for power in (2, 3, 5)
        for method, gap in (("staged", 0), ("joint", 0.1 + slope * power / 100))
    ]
    runs = pd.DataFrame(rows, columns=["method", "model", "parameters", "seed", "system_accuracy"])
    return runs.assign(data="digits", label_fraction=1, oracle_accuracy=1, classifier_accuracy=1)


@pytest.mark.parametrize(
    ("slopes", "finding"),
    [([-1, -1.2, -1.5], "Holds"), ([-1, -2, 0.5], "Inconclusive"), ([1, 1.2, 1.5], "Contradicted")],
)
def test_the_slope_has_scipys_interval_over_paired_seeds(slopes, finding):
    low, high = stats.ttest_1samp(slopes, 0).confidence_interval()
    gap, calibrated, *_ = findings.claims(made_up(slopes))
    assert gap[2:] == ["3", f"{np.mean(slopes):+.2f}", f"{low:+.2f} to {high:+.2f}", finding]
    assert calibrated[-1] == "Not run"


def test_an_unfinished_seed_is_left_out_of_the_slope_and_one_seed_proves_nothing():
    assert next(findings.claims(made_up([-1, -2, 9])[:-1]))[2:4] == ["2", "-1.50"]
    assert next(findings.claims(made_up([-1])))[2:] == ["1", "-1.00", "none", "Too few seeds"]
    assert "slope from 100 to 1,000" in next(findings.claims(made_up([-1, -2])[:-1]))[1]


@pytest.mark.parametrize("other", [{"epochs": 7}, {"seed": 1, "epochs": 7}, {"record": code("e")}])
def test_runs_of_two_studies_are_not_averaged(tmp_path, other):
    make_run(tmp_path, record=code())
    make_run(tmp_path, **{"record": code(), **other})
    with pytest.raises(UserError, match="must not be averaged"):
        reproduce.run_table(tmp_path)


def test_the_manual_shows_what_the_committed_runs_give():
    page = (ROOT / "docs/background/results.md").read_text(encoding="utf-8")
    tables = findings.tables(pd.read_csv(ROOT / "docs/figures/runs.csv"), CURVES)
    lines = "\n".join(tables.values()).splitlines()
    assert len(lines) > 20
    assert [line for line in lines if "Figure 4" not in line and line not in page] == []


@pytest.mark.slow
def test_the_small_size_draws_three_figures_and_resumes(tmp_path, capfd):
    arguments = [
        "small",
        "seed=0",
        "epochs=1",
        "min_epoch_steps=0",
        "--trials",
        "20",
        "-o",
        str(tmp_path),
    ]
    reproduce.reproduce(reproduce.parse(arguments))
    assert capfd.readouterr().out.startswith("From the start, this takes")
    for number in (2, 3, 4):
        assert (tmp_path / f"figure{number}.png").read_bytes().startswith(b"\x89PNG")
    runs, folders = pd.read_csv(tmp_path / "runs.csv"), run_folders(tmp_path / "runs")
    # Four widths by three methods, and three fractions by four, of which two runs are in both.
    assert len(runs) == len(folders) == 22
    records = [*map(record_of, folders)]
    tests = sorted(record["test"]["system_accuracy"] for record in records)
    assert sorted(runs["system_accuracy"]) == pytest.approx(tests, abs=1e-6)
    # A run with every answer has scored the whole validation split itself.
    own = [
        record["validation"]["system_accuracy"]
        for record in records
        if record["config"]["method"]["name"] == "semi_supervised"
        and record["config"]["label_fraction"] == 1
    ]
    scored = runs[runs["label_fraction"] == 1]["validation_accuracy"].dropna()
    assert sorted(scored) == pytest.approx(sorted(own), abs=1e-6)
    assert "Not run" not in (tmp_path / "results.md").read_text(encoding="utf-8")

    written = [(folder / "result.json").stat().st_mtime_ns for folder in folders]
    reproduce.reproduce(reproduce.parse(arguments))
    assert [(folder / "result.json").stat().st_mtime_ns for folder in folders] == written


@pytest.mark.slow
def test_the_papers_size_composes_and_each_sweep_trains_a_step(tmp_path):
    write_parquet(tmp_path)
    options = reproduce.parse(["paper", "seed=0", "--cifar", str(tmp_path), "-o", str(tmp_path)])
    counts = []
    for arguments in reproduce.sweeps(options):
        jobs = HydraCommand("train", arguments).jobs()
        counts.append(len(jobs))
        assert {job.config["epochs"] for job in jobs} == {100}
        small = ["epochs=1", "alpha=1", "data.train_cases=100", "label_fraction=1"]
        reproduce.call("train", *jobs[-1].overrides, "model=cnn-1", *small)
    assert counts == [8 * 2, 8, 7 * 2, 7 * 2]
    assert {*reproduce.run_table(tmp_path / "runs")["method"]} == {
        "staged",
        "staged_calibrated",
        "semi_supervised_pretrained",
    }
