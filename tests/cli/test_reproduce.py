"""scripts/reproduce, and the results that the manual took from it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from deferkit.cli.composing import HydraCommand
from deferkit.core.errors import UserError
from scripts import reproduce
from scripts import reproduce_alpha as alpha
from scripts import reproduce_figures as figures
from scripts import reproduce_leaderboard as leaderboard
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
    gap, calibrated, *_ = figures.claims(made_up(slopes))
    assert gap[2:] == ["3", f"{np.mean(slopes):+.2f}", f"{low:+.2f} to {high:+.2f}", finding]
    assert calibrated[-1] == "Not run"


def test_an_unfinished_seed_is_left_out_of_the_slope_and_one_seed_proves_nothing():
    assert next(figures.claims(made_up([-1, -2, 9])[:-1]))[2:4] == ["2", "-1.50"]
    assert next(figures.claims(made_up([-1])))[2:] == ["1", "-1.00", "none", "Too few seeds"]
    assert "slope from 100 to 1,000" in next(figures.claims(made_up([-1, -2])[:-1]))[1]


@pytest.mark.parametrize("other", [{"epochs": 7}, {"seed": 1, "epochs": 7}, {"record": code("e")}])
def test_runs_of_two_studies_are_not_averaged(tmp_path, other):
    make_run(tmp_path, record=code())
    make_run(tmp_path, **{"record": code(), **other})
    with pytest.raises(UserError, match="must not be averaged"):
        reproduce.run_tables(tmp_path)


def test_the_manual_shows_what_the_committed_runs_give():
    page = (ROOT / "docs/background/results.md").read_text(encoding="utf-8")
    rows = reproduce.with_the_manuals({}, ROOT / "docs")
    tables = [figures.claims_table(rows["runs"], CURVES)]
    for name, (study, _) in reproduce.STUDIES.items():
        tables += study.tables(rows[name]).values()
    lines = "\n".join(tables).splitlines()
    assert len(lines) > 80
    assert [line for line in lines if "Figure 4" not in line and line not in page] == []


def test_a_rerun_replaces_only_its_own_data_set_in_the_manual():
    stored = reproduce.with_the_manuals({}, ROOT / "docs")["leaderboard"]
    rerun = stored[stored["data"] == "half_spaces"].head(1).assign(system_accuracy=0.123)
    merged = reproduce.with_the_manuals({"leaderboard": rerun}, ROOT / "docs")["leaderboard"]
    assert [*merged[merged["data"] == "half_spaces"]["system_accuracy"]] == [0.123]
    assert merged[merged["data"] != "half_spaces"].equals(stored[stored["data"] != "half_spaces"])


def test_the_leaderboard_bolds_a_lead_that_is_clear_when_paired_by_seed():
    level = np.array([0.5, 0.7, 0.9])
    leads = {leaderboard.THRESHOLD: 0, "steady": [0.01, 0.011, 0.012], "lucky": [0.09, 0, 0]}
    rows = pd.concat(
        pd.DataFrame({"entry": entry, "seed": range(3), "system_accuracy": level + lead})
        for entry, lead in leads.items()
    ).assign(data="half_spaces", answers="all", curve_area=0.5)
    assert leaderboard.tables(rows)["leaderboard"].splitlines()[2:] == [
        "| lucky | 73.0 ± 15.7 | 50.0 |",
        "| steady | **71.1 ± 20.1** | 50.0 |",
        "| Corrected threshold | 70.0 ± 20.0 | 50.0 |",
    ]


def test_a_leaderboard_row_reads_the_runs_own_curve(tmp_path):
    curve = [{"coverage": c, "system_accuracy": a} for c, a in [(0, 0.5), (0.5, 1), (1, 0.75)]]
    make_run(tmp_path / "leaderboard", label_budget=200, record={"coverage_curve": curve})
    (row,) = reproduce.run_tables(tmp_path)["leaderboard"].to_numpy().tolist()
    assert row == ["digits", "200", "`joint`, `cross_entropy`", 0, 0.8, 0.8125, 0.9]


def test_the_alpha_sweep_pairs_each_value_with_the_last(tmp_path):
    leads = [0.01, 0.02, 0.04]
    for seed, lead in enumerate(leads):
        for value, team in ((0, 0.5 + seed / 10 + lead), (1, 0.5 + seed / 10)):
            test = {"kept_accuracy": 0.9}
            make_run(tmp_path / "alpha_fashion", seed=seed, team=team, alpha=value, test=test)
    rows = reproduce.run_tables(tmp_path)["alpha"]
    low, high = 100 * np.array(stats.ttest_1samp(leads, 0).confidence_interval())
    assert f"| +2.33 ({low:+.2f} to {high:+.2f}) |" in alpha.tables(rows)["alpha"]
    alpha.draw(rows, tmp_path)
    assert (tmp_path / "alpha.png").read_bytes().startswith(b"\x89PNG")


def test_a_folder_of_images_keeps_its_test_split_and_validates_on_a_tenth(tmp_path):
    for split, count in (("train", 20), ("test", 10)):
        for label in ("cat", "dog"):
            (folder := tmp_path / split / label).mkdir(parents=True)
            for number in range(count):
                (folder / f"{number}.png").touch()
    table = pd.read_csv(reproduce.list_images(tmp_path, tmp_path / "images.csv"))
    counts = pd.crosstab(table["label"], table["split"])
    assert counts.to_dict("list") == {"test": [10, 10], "train": [18, 18], "validation": [2, 2]}
    assert all(Path(path).match("test/*/*") for path in table[table["split"] == "test"]["image"])
    with pytest.raises(UserError, match="Check --cifar-images"):
        reproduce.list_images(tmp_path / "train", tmp_path / "images.csv")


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
    assert capfd.readouterr().out.startswith("From the start, this size takes")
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
    assert {*reproduce.run_tables(tmp_path / "runs")["runs"]["method"]} == {
        "staged",
        "staged_calibrated",
        "semi_supervised_pretrained",
    }
