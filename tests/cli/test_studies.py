"""The named studies and the benchmark, on a few made-up images."""

import json
import sys
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from deferkit.cli.composing import HydraCommand
from deferkit.methods.recipe import Recipe
from deferkit.runs.identity import Run
from scripts import benchmark, benchmark_commands, benchmark_turns
from tests.data.test_cifar10_formats import LABELS, write_parquet
from tests.data.test_fashion_mnist import write_fashion
from tests.data.test_hatespeech import write_votes
from tests.support import choices, record_of, rows_of

pytestmark = pytest.mark.slow

# test_reproduce.py runs the last two whole.
ELSEWHERE = ("quickstart", "optuna", "leaderboard", "figure2_digits", "figure3_digits")
STUDIES = [name for name in choices("experiment") if name not in ELSEWHERE]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar10")
    write_parquet(folder)
    write_fashion(folder)
    labels = dict.fromkeys(("clean_label", "random_label1"), LABELS[:200])
    torch.save(labels, folder / "CIFAR-10_human.pt")
    np.save(folder / "cifar10h-counts.npy", np.eye(10, dtype=int)[LABELS[200:]])
    write_votes(folder / "labeled_data.csv")
    return folder


@pytest.mark.parametrize("study", STUDIES)
def test_every_job_of_a_study_composes_and_the_last_one_trains(study, root, outputs):
    place = [] if study in ("methods", "half_spaces", "active_learning") else [f"data.root={root}"]
    jobs = HydraCommand("train", [f"experiment={study}", "seed=0", *place]).jobs()
    assert len(jobs) > 3
    epochs = {Recipe.of(Run.of(job.config).config).settings.epochs for job in jobs}
    assert (epochs == {100}) == study.endswith("_full")
    budget = ["label_budget=10"] if jobs[-1].config["label_budget"] else []
    brief = ["epochs=1", "min_epoch_steps=0", "baselines=false", *budget]
    alpha = ["alpha=1"] if jobs[-1].config["alpha"] == "auto" else []
    done = outputs.attempt(*jobs[-1].overrides, *brief, *alpha)
    assert done.status == 0, done.err
    (run,) = outputs.runs()
    assert record_of(run)["status"] == "finished"


def test_every_entry_of_the_leaderboard_trains_for_the_same_passes(outputs):
    """A joint stage trains two networks, and a fold trains one on half of the cases."""
    networks = {"warm": 2, "alpha": 2, "fine": 2, "fold": 0.5}
    one = ["data=half_spaces", "seed=0", "label_budget=null", "min_epoch_steps=0"]
    assert outputs.attempt("experiment=leaderboard", *one).status == 0
    assert len(outputs.runs()) == 13
    for run in outputs.runs():
        stages = record_of(run)["stages"]
        passes = sum(networks.get(s["name"].split("_")[0], 1) * s["epochs"] for s in stages)
        # Whole epochs do not always add up to 48.
        assert 40 <= passes <= 48, run.name


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("model=resnet9 model.width=4 augment=true", 26_350),
        ("model=linear data.encoder=timm/resnet18.a1_in1k data.image_size=32", 512 * 10 + 10),
    ],
)
def test_a_strong_classifier_trains_on_fifty_chosen_answers(model, parameters, root, outputs):
    asking = "data=cifar10 method=label_aware active=dod label_budget=50 epochs=1"
    run = outputs.train(f"data.root={root}", *asking.split(), *model.split())
    answers, record = rows_of(run / "answers.csv"), record_of(run)
    assert len({row["id"] for row in answers}) == record["expert_answers_used"] == 50
    assert [entry["answers_used"] for entry in record["rounds"]] == [*range(5, 31, 5), 36, 43, 50]
    assert record["parameters"]["classifier"] == parameters


@pytest.mark.parametrize("people", ["cifar10n", "cifar10h"])
def test_data_named_for_its_people_is_the_same_run_as_choosing_them(people, root):
    def folder(*overrides):
        (job,) = HydraCommand("train", [*overrides, f"data.root={root}"]).jobs()
        return Run.of(job.config).folder

    assert folder(f"data={people}") == folder("data=cifar10", f"expert={people}")


def test_the_benchmark_divides_the_cases_trained_by_the_time_taken(root, capfd, monkeypatch):
    """On a clock that ticks once for each step of an optimizer, speed is cases in a step."""
    steps = []
    clock = SimpleNamespace(perf_counter=lambda: len(steps), monotonic=lambda: 0)
    monkeypatch.setattr(benchmark_turns, "time", clock)
    options = ["--data", str(root), "--json", "--cases", "130", "--repeats", "1", "--loops-only"]
    monkeypatch.setattr(sys, "argv", ["benchmark.py", *options])
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        assert benchmark.main() == 0
    loops = dict.fromkeys(["conventional", "bare", "deferkit"], 130 / 2)
    speeds = json.loads(capfd.readouterr().out)["samples_per_second"]
    assert speeds["cnn-1"].pop("lightning") == 130 / 2
    assert speeds == dict.fromkeys(["cnn-1", "cnn-20", "cnn-100-wide"], loops)


def test_timing_goes_on_until_the_repeats_agree_and_drops_no_pair():
    pairs = chain([(3, 1), (1, 1)], repeat((1, 1)))
    slow, usual = benchmark_turns.steady(lambda: next(pairs), 2)[:, 0]
    # After n rounds the range is 2 / n, and the median 1 + 1 / n. That is 5% at n = 39.
    assert (slow, usual) in [(pytest.approx(1 + 2 / n), 1) for n in (39, 40)]


@pytest.mark.parametrize("only", ["Deferrer", "one case", "cnn-1, in speed against the bare"])
def test_the_benchmark_runs_only_the_named_row(only, root, capfd, monkeypatch):
    smaller = {"TABLES": {"usual.csv": 300}, "EMBEDDED_ROWS": 300, "COLUMNS": 8, "BUDGET": 10}
    for name, value in smaller.items():
        monkeypatch.setattr(benchmark.benchmark_commands, name, value)
    options = ["--data", str(root), "--json", "--cases", "130", "--repeats", "1", "--only", only]
    monkeypatch.setattr(sys, "argv", ["benchmark.py", *options])
    assert benchmark.main() == 0
    (row,) = json.loads(capfd.readouterr().out)["rows"]
    assert row["work"].startswith(only)
    assert row["turns"][0] > 0


def test_a_commands_peak_memory_is_its_own_and_not_the_benchmarks(tmp_path):
    def peak(code):
        return benchmark_commands.cost(tmp_path, sys.executable, "-c", code)[1]

    assert peak("pass") < 0.1
    assert 0.29 < peak("b'x' * 300_000_000") < 0.4
    with pytest.raises(OSError, match="failed"):
        peak("raise SystemExit(1)")
