"""Kills, full disks, damaged files and rivals."""

import os
import subprocess

import pytest
import torch

from tests.support import (
    BRIEF,
    COMMAND,
    PYTHON,
    ROOT,
    decisions_of,
    interrupted_at,
    record_of,
    rows_of,
    run_process,
)

pytestmark = pytest.mark.slow

EVERY_EPOCH = "trainer.checkpoint_seconds=0"


def weights_of(run):
    return torch.load(run / "policy.pt", weights_only=True)["weights"]


@pytest.mark.parametrize(
    "overrides",
    [
        ["method=joint", "alpha=auto", "epochs=6", "active=dod", "label_budget=25"],
        ["method=staged", "active=dod", "active.live=false", "label_budget=20"],
    ],
)
def test_a_run_killed_again_and_again_ends_as_one_left_alone(outputs, overrides):
    arguments = [*BRIEF, EVERY_EPOCH, *overrides]
    alone = outputs.beside("alone").train(*arguments)
    killer = [PYTHON, "-m", "tests.runs.killer"]
    done = run_process(
        "train", *arguments, f"output_dir={outputs.folder}", command=killer, cwd=ROOT
    )
    assert done.status == 0, done.err
    assert set(done.out.split()) == {"training", "writing", "between"}
    assert len(done.out.split()) >= 10
    assert "resuming after epoch" in done.err
    (killed,) = outputs.runs()
    assert decisions_of(killed) == decisions_of(alone)
    for name in ("answers.csv", "metrics.csv"):
        assert rows_of(killed / name) == rows_of(alone / name)
    torch.testing.assert_close(weights_of(killed), weights_of(alone), atol=0, rtol=0)


def test_a_truncated_checkpoint_falls_back_to_the_one_before(outputs, monkeypatch):
    arguments = [*BRIEF, EVERY_EPOCH, "method=selective"]

    with interrupted_at(monkeypatch, epoch=3):
        stopped = outputs.attempt(*arguments)
    assert (stopped.status, outputs.runs()) == (1, [])
    assert "same command" in stopped.err
    (latest,) = outputs.folder.rglob("latest.ckpt")
    assert torch.load(latest, weights_only=True)["epoch"] == 2
    os.truncate(latest, 1000)
    done = outputs.attempt(*arguments)
    assert "is damaged" in done.err
    assert "resuming after epoch 2" in done.err
    assert decisions_of(outputs.runs()[0]) == decisions_of(
        outputs.beside("alone").train(*arguments)
    )


def test_a_disk_that_takes_no_more_gives_a_message_and_loses_nothing(outputs):
    earlier = outputs.train(*BRIEF, "method=staged")
    before = {path: path.read_bytes() for path in earlier.iterdir()}

    limited = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))\n"
    command = [PYTHON, "-c", limited + "import deferkit.__main__"]
    arguments = [*BRIEF, EVERY_EPOCH, "seed=1"]
    done = run_process("train", *arguments, f"output_dir={outputs.folder}", command=command)
    assert done.status == 1
    assert "Free some disk space" in done.err
    assert "Traceback" not in done.err
    assert {path: path.read_bytes() for path in earlier.iterdir()} == before
    assert not list(outputs.folder.rglob(".partial-*"))
    assert record_of(outputs.train(*arguments))["status"] == "finished"


def test_two_processes_given_one_run_train_it_once(outputs):
    command = [*COMMAND, "train", *BRIEF, "epochs=20", f"output_dir={outputs.folder}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    rivals = [subprocess.Popen(command, **pipes) for _ in "ab"]
    (first, first_log), (second, second_log) = (rival.communicate(timeout=300) for rival in rivals)
    assert [rival.returncode for rival in rivals] == [0, 0]
    assert first == second
    assert (first_log + second_log).count("warm_start: 20 epochs") == 1
    alone = outputs.beside("alone").train(*BRIEF, "epochs=20")
    assert decisions_of(outputs.runs()[0]) == decisions_of(alone)
