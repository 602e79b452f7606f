"""Map-style torch Datasets, read lazily."""

import os
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, TensorDataset

from deferkit import DeferralDataModule, UserError
from tests.support import ROOT, assert_refused, decisions_of, record_of, run_process


class Made(Dataset):
    """Two classes, told apart by brightness. `noise` stands for a random transform."""

    def __init__(self, cases, side=4, noise=0.0, offset=0):
        self.cases, self.side, self.noise, self.offset = cases, side, noise, offset

    def __len__(self):
        return self.cases

    def __getitem__(self, position):
        label = position % 2
        image = torch.full((3, self.side, self.side), label + (position + self.offset) / 1e5)
        if self.noise:
            image += self.noise * (torch.randn_like(image) + np.random.normal())
        return image, label


def made(cases=200, **options):
    return Made(cases, **options), Made(40, **options), Made(60, **options)


def in_memory():
    return [
        TensorDataset(
            *torch.utils.data.default_collate(list(map(each.__getitem__, range(len(each)))))
        )
        for each in made()
    ]


def from_file():
    return made(offset=int(os.environ["OFFSET"]))[::2]


def source(factory):
    return ["data=dataset", f"data.factory={__name__}.{factory}", "expert=confusion", "epochs=3"]


def epoch(data, number):
    loader = data.train_dataloader()
    loader.set_epoch(number)
    batches = list(loader)
    return torch.cat([b.inputs for b in batches])[torch.cat([b.rows for b in batches]).argsort()]


def test_transforms_are_drawn_anew_each_epoch_and_the_same_with_any_workers():
    state = torch.get_rng_state()
    alone, helped = (
        DeferralDataModule.from_datasets(*made(noise=1), batch_size=32, num_workers=n)
        for n in (0, 2)
    )
    assert torch.equal(epoch(alone, 0), epoch(helped, 0))
    assert (epoch(alone, 0) != epoch(alone, 1)).all()
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "recipe", ["method=joint alpha=1 active=dod label_budget=10", "method=triage"]
)
def test_a_lazy_dataset_gives_the_result_of_the_same_cases_in_memory(outputs, recipe):
    lazy, fast = (outputs.train(*source(name), *recipe.split()) for name in ("made", "in_memory"))
    assert decisions_of(lazy) == decisions_of(fast)
    assert record_of(lazy)["test"]["cases"] == 60


def test_changed_content_is_a_new_run_and_a_student_needs_the_factory_trusted(
    outputs, deferkit, monkeypatch, tmp_path
):
    def train(offset, *more):
        monkeypatch.setenv("OFFSET", str(offset))
        return outputs.train(*source("from_file"), "method=selective", *more)

    first = train(0)
    assert train(1) != first == train(0, "data.num_workers=1")
    assert record_of(first)["validation"]["cases"] == 20
    assert_refused(deferkit("distil", first, "-o", tmp_path / "tree"), f"--import {__name__}")
    assert deferkit("distil", first, "-o", tmp_path / "tree", "--import", __name__).status == 0


def test_answers_in_the_items_are_bought_and_positions_are_the_users():
    labels = torch.arange(50) % 2
    answers = torch.where(torch.arange(50) < 20, 1 - labels, -1)
    data = DeferralDataModule.from_datasets(
        TensorDataset(torch.arange(50.0)[:, None], labels, answers)
    )
    assert sorted((case, answer) for case, _, answer, _ in data.ledger.entries()) == sorted(
        (f"train-{n}", 1 - n % 2) for n in range(20)
    )
    assert data.train_positions.tolist() == data.train.inputs[:, 0].tolist() != list(range(45))


@pytest.mark.parametrize(
    ("items", "phrase"),
    [
        ([(Image.new("RGB", (4, 4)), 0)], "ToTensor"),
        ([{"x": torch.zeros(2), "y": 0}], "is a dict"),
        ([(torch.zeros(2), 0), (torch.zeros(3), 1)], "differ in shape"),
        ([(torch.zeros(2), 0), (torch.zeros(2), 2)], "train-1 has the label 2"),
        ([(torch.zeros(2), "cat")], "position of its class"),
        ([(torch.zeros(2), 0.5)], "position of its class"),
        ([(torch.zeros(2), torch.tensor([0, 1]))], "position of its class"),
        (iter([]), "map-style"),
        ([], "empty"),
    ],
)
def test_a_dataset_that_cannot_be_read_is_named(items, phrase):
    with pytest.raises(UserError, match=phrase):
        DeferralDataModule.from_datasets(items, [(torch.zeros(2), 0)], classes=2)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_dataset_of_over_four_gigabytes_trains_in_under_two_and_a_half(tmp_path):
    cases, side = 22_000, 128
    assert cases * 3 * side**2 * 4 > 4 * 2**30
    script = "import sys; from deferkit.cli.main import main; main(sys.argv[1:]);"
    script += "print(open('/proc/self/status').read())"
    size = [f"+data.arguments.cases={cases}", f"+data.arguments.side={side}", "data.version=1"]
    recipe = ["method=label_aware", "model=linear", "epochs=1", "active=dod", "label_budget=10"]
    arguments = ["train", *source("made"), *size, *recipe, f"output_dir={tmp_path}"]
    done = run_process("-c", script, *arguments, command=[sys.executable], cwd=ROOT)
    assert "Run folder" in done.out, done.err
    peak = int(done.out.split("VmHWM:")[1].split()[0]) * 1024
    print(f"peak memory: {peak / 1e9:.2f} GB")
    assert peak < 2.5e9
