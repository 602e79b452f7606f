import os
import re
import shutil
import statistics

import hydra
import pytest
import yaml

from deferkit.cli.composing import HydraCommand, resolved
from tests.support import (
    BRIEF,
    ROOT,
    assert_refused,
    decisions_of,
    record_of,
    run_folders,
    run_process,
)

pytestmark = pytest.mark.slow

AXES = [
    "-m",
    "epochs=2",
    "batch_size=256",
    "model.width=2,8",
    "label_fraction=0.1,1",
    "alpha=0,1",
    "seed=0,1",
]


def results(outputs):
    return {run.name: decisions_of(run) for run in outputs.runs()}


def test_serial_and_joblib_sweeps_agree_share_stages_and_are_not_repeated(outputs):
    serial = outputs.attempt(*AXES)
    assert serial.status == 0
    assert len(outputs.runs()) == 16

    side_by_side = outputs.beside("joblib")
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    environment = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    done = run_process(
        "train", *AXES, *launcher, f"output_dir={side_by_side.folder}", env=environment
    )
    assert done.status == 0, done.err
    assert results(side_by_side) == results(outputs)
    for log in (serial.err, done.err):
        assert log.count("warm_start: 2 epochs") == 8

    stamps = {path: path.stat().st_mtime_ns for path in outputs.folder.rglob("*")}
    again = outputs.attempt(*AXES)
    assert (again.status, again.out) == (0, serial.out)
    assert {path: path.stat().st_mtime_ns for path in outputs.folder.rglob("*")} == stamps


@pytest.mark.parametrize(
    "line",
    [
        "experiment=quickstart model.width=5 learning_rate=0.5 model.width=6",
        "model.width=5 model=mlp-tanh data=interval epochs=3 cost_matrix=[[0,1],[2,0]]",
        "model.width=5 ++model.width=6 model.depth=2 ~warmup",
        "model.width=5 model={width:7} seed=1 seed=${epochs} epochs=2",
        "-m method=joint,staged seed=0,1 +trainer.gradient_clip_val=1,2",
    ],
)
def test_jobs_that_share_a_composed_config_are_as_hydra_composes_them(line):
    for sweep in ([], ["-m", "min_epoch_steps=1,2"]):
        for job in HydraCommand("train", [*line.split(), *sweep]).jobs():
            assert job.config == resolved(hydra.compose("train", [*job.overrides]))


def test_a_config_file_that_was_edited_is_read_again(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "conf", tmp_path / "conf")
    monkeypatch.setattr("deferkit.cli.composing.config_folder", lambda: folder)
    for warmup in (0.1, 0.25):
        text = f"# @package _global_\nwarmup: {warmup}"
        (folder / "experiment" / "mine.yaml").write_text(text)
        assert HydraCommand("train", ["experiment=mine"]).jobs()[0].config["warmup"] == warmup


def test_a_key_that_the_method_ignores_makes_no_new_run(outputs):
    done = outputs.attempt("-m", *BRIEF, "method=staged,joint", "alpha=0,1,1.0")
    assert "has 6 jobs. Skipping 3 with the same settings" in done.err
    assert sorted(str(record_of(run)["config"]["alpha"]) for run in outputs.runs()) == [
        "0.0",
        "1.0",
        "None",
    ]


def swept(*arguments):
    fixed = ["experiment=active_learning", "expert=region", "seed=0", "active=none,dod"]
    configs = [job.config for job in HydraCommand("train", [*fixed, *arguments]).jobs()]
    return [(c["method"]["name"], c["active"]["name"], c["label_budget"]) for c in configs]


def test_a_sweeps_conditions_change_a_key_unless_the_command_gives_it():
    assert swept() == [
        ("label_aware", "none", None),
        ("label_aware", "dod", 160),
        ("joint", "none", None),
        *(("joint", "dod", budget) for budget in (40, 80, 160)),
    ]
    assert [budget for _, _, budget in swept("label_budget=7")] == [7] * 4


@pytest.mark.parametrize("condition", ["method", "mehtod=joint"])
def test_a_condition_on_nothing_that_is_swept_is_refused(tmp_path, outputs, condition):
    sweeper = {"params": {"method": "joint,staged", f"epochs if {condition}": 1}}
    (tmp_path / "experiment").mkdir()
    text = "# @package _global_\n" + yaml.safe_dump({"hydra": {"sweeper": sweeper}})
    (tmp_path / "experiment" / "mine.yaml").write_text(text)
    done = outputs.attempt("-m", "experiment=mine", f"--config-dir={tmp_path}")
    assert_refused(done, "KEY if OTHER=VALUE")


def test_a_cached_stage_gives_the_uncached_result(outputs):
    sweep = ["-m", *BRIEF, "method=staged,semi_supervised,label_aware", "model.width=3,4"]
    done = outputs.attempt(*sweep)
    assert done.err.count("classifier: 4 epochs") == done.err.count("expert: 4 epochs") == 2
    uncached = outputs.beside("uncached")
    assert "already trained" not in uncached.attempt(*sweep, "stage_cache=false").err
    assert results(uncached) == results(outputs)
    shutil.rmtree(outputs.folder / ".stages")
    assert "Skipping 6 already finished" in outputs.attempt(*sweep).err


def test_changed_data_is_a_new_run_and_moved_data_is_not(outputs, tmp_path):
    rows = [f"{n % 7},{'ab'[n % 2]},{'ab'[n % 3 % 2]}" for n in range(60)]

    def train(name, lines):
        (tmp_path / name).write_text("\n".join(["x,y,m", *lines]))
        table = [f"data.path={tmp_path / name}", "data.label=y", "data.expert=m"]
        return outputs.train("data=table", *table, "method=selective", "epochs=1")

    first = train("cases.csv", rows)
    assert train("moved.csv", rows) == first
    assert train("cases.csv", [*rows, "3,a,a"]) != first


def test_one_bad_job_does_not_stop_the_others(outputs):
    done = outputs.attempt(
        "-m", *BRIEF, "method=staged", "learning_rate=1e30,0.01", "model.width=0,3"
    )
    assert done.status == 1
    assert "2 refused, 1 failed, 1 finished" in done.out
    assert "NaN" in done.err
    assert "width and depth" in done.err
    assert outputs.attempt("-m", *BRIEF, "method=staged", "model.width=0,3").status == 2


def test_a_swept_group_takes_keys_that_its_default_lacks(outputs):
    sweep = ["active=random,entropy", "active.batch=7", "label_budget=14", "method=label_aware"]
    done = outputs.attempt("-m", *BRIEF, *sweep)
    assert done.status == 0, done.err
    configs = [record_of(run)["config"]["active"] for run in outputs.runs()]
    assert sorted((c["name"], c["batch"]) for c in configs) == [("entropy", 7), ("random", 7)]


def test_a_sweep_counts_its_jobs_and_ends_with_means_over_seeds(outputs):
    done = outputs.attempt("-m", *BRIEF, "method=staged,selective", "seed=0,1")
    assert [line for line in done.err.splitlines() if line.startswith("job ")] == [
        f"job {n} of 4" for n in range(1, 5)
    ]
    assert re.search(r"classifier: 4 epoch.*, loss [\d.]+, validation cost [\d.]+", done.err)
    teams = [
        100 * record_of(run)["test"]["system_accuracy"]
        for run in outputs.runs()
        if "staged" in run.name
    ]
    row = done.out.split("mean over seeds")[1].splitlines()[1].split()
    assert row[:4] == [
        "method=staged",
        f"{statistics.mean(teams):.1f}",
        "±",
        f"{statistics.stdev(teams):.1f}",
    ]


def test_hydras_own_values_can_be_used_and_name_the_same_runs_again(
    deferkit, tmp_path, monkeypatch
):
    # A config that was composed in another folder must not be reused.
    HydraCommand("train", ["-m", *BRIEF, "method=selective"]).jobs()
    monkeypatch.chdir(tmp_path)
    common = [
        *BRIEF,
        "epochs=1",
        "method=selective",
        "output_dir=${hydra:runtime.cwd}/${hydra:job.name}",
    ]
    assert str(tmp_path / "deferkit") in deferkit("train", *common).out
    numbered = ["train", "-m", *common, "seed=${hydra:job.num}", "model.width=3,4,5"]
    done = deferkit(*numbered)
    assert "Skipping 1 already finished" in done.err
    configs = [record_of(run)["config"] for run in run_folders(tmp_path / "deferkit")]
    assert sorted((c["model"]["width"], c["seed"]) for c in configs) == [(3, 0), (4, 1), (5, 2)]


@pytest.mark.parametrize(
    ("more", "figure"),
    [
        ([], lambda record: record["validation"]["system_cost"]),
        (
            ["hydra.sweeper.direction=maximize"],
            lambda record: record["validation"]["system_accuracy"],
        ),
        (["active=random", "label_budget=10"], lambda record: record["selection_cost"]),
    ],
)
def test_optuna_searches_by_a_validation_figure(outputs, more, figure):
    small = ["hydra.sweeper.n_trials=4", "epochs=2", "batch_size=256", "baselines=false"]
    done = outputs.attempt("experiment=optuna", *small, *more)
    assert done.status == 0, done.err
    best = (max if "maximize" in str(more) else min)(
        outputs.runs(), key=lambda run: figure(record_of(run))
    )
    (path,) = outputs.folder.glob(".sweeps/*/optimization_results.yaml")
    found, record = yaml.safe_load(path.read_text()), record_of(best)
    assert len(outputs.runs()) == 4
    assert found["best_value"] == figure(record)
    assert found["best_params"] == {
        key: record["config"][key] for key in ("learning_rate", "alpha")
    }
    assert done.out.endswith(f"Run folder: {best}\n")


def test_a_search_survives_a_diverged_trial_and_stops_at_a_mistake(outputs):
    search = [
        "-m",
        "hydra/sweeper=optuna",
        "hydra/sweeper/sampler=grid",
        "hydra.sweeper.n_jobs=1",
        "epochs=1",
        "baselines=false",
    ]
    done = outputs.attempt(*search, "learning_rate=0.01,1e30")
    assert "2 trials, of which 1 failed" in done.out
    # Optuna's logger keeps the stream that it first saw, which pytest has since closed.
    mistake = run_process("train", *search, "alpha=2,3", f"output_dir={outputs.folder}")
    assert_refused(mistake, "alpha must be")
