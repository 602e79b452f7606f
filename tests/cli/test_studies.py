"""The named studies and the benchmark, on a few made-up images."""

import json
import sys

import numpy as np
import pytest
import torch

from deferkit.cli.composing import HydraCommand
from deferkit.methods.recipe import Recipe
from deferkit.runs.identity import Run
from scripts import benchmark
from tests.data.test_cifar10_formats import LABELS, write_parquet
from tests.data.test_hatespeech import write_votes
from tests.support import choices, record_of

SINGLE_RUNS = ("quickstart", "resnet9", "pretrained")
STUDIES = [name for name in choices("experiment") if name not in SINGLE_RUNS]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar10")
    write_parquet(folder)
    labels = dict.fromkeys(("clean_label", "random_label1"), LABELS[:200])
    torch.save(labels, folder / "CIFAR-10_human.pt")
    np.save(folder / "cifar10h-counts.npy", np.eye(10, dtype=int)[LABELS[200:]])
    write_votes(folder / "labeled_data.csv")
    return folder


@pytest.mark.parametrize("study", STUDIES)
def test_every_job_of_a_study_composes_and_the_last_one_trains(study, root, outputs):
    place = [] if study == "methods" else [f"data.root={root}"]
    jobs = HydraCommand("train", [f"experiment={study}", "seed=0", *place]).jobs()
    assert len(jobs) > 3
    epochs = {Recipe.of(Run.of(job.config).config).settings.epochs for job in jobs}
    assert (epochs == {100}) == study.endswith("_full")
    budget = ["label_budget=10"] if jobs[-1].config["label_budget"] else []
    done = outputs.attempt(*jobs[-1].overrides, "epochs=1", *budget)
    assert done.status == 0, done.err
    (run,) = outputs.runs()
    assert record_of(run)["status"] == "finished"


@pytest.mark.parametrize(
    ("recipe", "smaller"),
    [
        ("resnet9", ["model.width=4"]),
        ("pretrained", ["data.encoder=timm/resnet18.a1_in1k", "data.image_size=32"]),
    ],
)
def test_a_recipe_trains_on_its_fifty_answers(recipe, smaller, root, outputs):
    run = outputs.train(f"experiment={recipe}", f"data.root={root}", "epochs=1", *smaller)
    assert 0 < record_of(run)["expert_answers_used"] <= 50


@pytest.mark.parametrize("people", ["cifar10n", "cifar10h"])
def test_data_named_for_its_people_is_the_same_run_as_choosing_them(people, root):
    def folder(*overrides):
        (job,) = HydraCommand("train", [*overrides, f"data.root={root}"]).jobs()
        return Run.of(job.config).folder

    assert folder(f"data={people}") == folder("data=cifar10", f"expert={people}")


def test_the_benchmark_reports_each_network_and_loop(root, capfd, monkeypatch):
    options = ["--data", str(root), "--json", "--cases", "18", "--repeats", "1", "--loops-only"]
    monkeypatch.setattr(sys, "argv", ["benchmark.py", *options])
    assert benchmark.main() == 0
    speeds = json.loads(capfd.readouterr().out)["samples_per_second"]
    assert list(speeds) == ["cnn-1", "cnn-20", "cnn-100-wide"]
    for by_loop in speeds.values():
        assert list(by_loop) == ["conventional", "bare", "deferkit"]
        assert min(by_loop.values()) > 0
