"""CIFAR-10 and its real experts, on small made-up files in the real formats."""

import os
import pickle
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from deferkit.data.cifar10 import Cifar10
from deferkit.experts import Cifar10H, Cifar10N
from tests.data.parquet_images import encoded
from tests.support import PYTHON, ROOT, assert_refused, record_of, rows_of

GENERATOR = np.random.default_rng(0)
PIXELS = GENERATOR.integers(256, size=(300, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(300) % 10
SPLITS = {"train": slice(200), "test": slice(200, 300)}
TINY = ["data=cifar10", "data.download=false", "model=cnn-1", "rejector=cnn-1", "epochs=1"]


def write_parquet(root):
    for split, rows in SPLITS.items():
        table = pa.table({"img": list(map(encoded, PIXELS[rows])), "label": LABELS[rows]})
        pq.write_table(table, root / f"{split}.parquet")


def write_official(root):
    folder = root / "cifar-10-batches-py"
    folder.mkdir()
    batches = {f"data_batch_{n + 1}": slice(40 * n, 40 * n + 40) for n in range(5)}
    for name, rows in (batches | {"test_batch": SPLITS["test"]}).items():
        planes = PIXELS[rows].transpose(0, 3, 1, 2).reshape(-1, 3072).copy()
        content = {"data": planes, "labels": LABELS[rows].tolist()}
        (folder / name).write_bytes(pickle.dumps(content, protocol=4))


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "cifar10"
    folder.mkdir()
    return folder


def test_train_cases_keeps_the_first_images_and_the_whole_test_set(root):
    write_parquet(root)
    dataset = Cifar10(root=str(root), train_cases=120).load(0)
    assert {*dataset.train.ids, *dataset.validation.ids} == {f"train-{n}" for n in range(120)}
    assert len(dataset.test) == 100


@pytest.mark.parametrize("write", [write_parquet, write_official])
def test_both_layouts_give_the_same_images_and_leave_their_folder_alone(root, write):
    write(root)
    before = sorted(root.rglob("*"))
    dataset = Cifar10(root=str(root), download=False).load(0)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (180, 20, 100)
    for cases, offset in ((dataset.train, 0), (dataset.validation, 0), (dataset.test, 200)):
        numbers = [offset + int(name.split("-")[1]) for name in cases.ids]
        assert np.array_equal(cases.inputs.transpose(0, 2, 3, 1), PIXELS[numbers])
        assert np.array_equal(cases.labels, LABELS[numbers])
    assert sorted(root.rglob("*")) == before


def test_jobs_that_start_together_decode_once_and_mend_a_damaged_cache(root, tmp_path):
    write_parquet(root)
    cache = tmp_path / "cache"
    program = (
        "import sys; from deferkit.data.cifar10 import Cifar10;"
        "print(Cifar10(root=sys.argv[1], download=False).load(0).test.inputs.sum())"
    )

    def load_together():
        environment = os.environ | {"DEFERKIT_CACHE": str(cache)}
        command = [PYTHON, "-c", program, root]
        jobs = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in "abc"]
        return {int(job.communicate()[0]) for job in jobs}

    assert load_together() == {PIXELS[200:].sum()}
    files = sorted(cache.glob("*.npy"))
    assert len(files) == 2
    untouched = files[1].stat().st_mtime_ns
    os.truncate(files[0], 5000)
    assert load_together() == {PIXELS[200:].sum()}
    assert files[1].stat().st_mtime_ns == untouched


def test_missing_and_truncated_files_are_named(root, outputs):
    def attempt():
        return outputs.attempt(*TINY, f"data.root={root}")

    assert_refused(attempt(), str(root), "train.parquet", "cifar-10-batches-py")
    write_parquet(root)
    os.truncate(root / "train.parquet", 10_000)
    assert_refused(attempt(), "train.parquet", "cut short")
    (root / "test.parquet").unlink()
    assert_refused(attempt(), "test.parquet")
    assert not outputs.folder.exists()


def test_a_failed_download_says_where_to_put_the_files(root, outputs, monkeypatch):
    from torchvision.datasets import CIFAR10

    monkeypatch.setattr(CIFAR10, "url", (root / "absent.tar.gz").as_uri())
    done = outputs.attempt("data=cifar10", f"data.root={root}")
    assert_refused(done, str(root), "was not downloaded", "data.root")


def test_an_official_batch_cannot_run_code(root, outputs, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_official(root)
    (root / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(Trap()))
    assert_refused(outputs.attempt(*TINY, f"data.root={root}"), "test_batch")
    assert not (tmp_path / "ran").exists()


def test_real_experts_are_studied_inside_the_images_they_cover(root, outputs):
    write_parquet(root)
    noisy = (LABELS[:200] + (np.arange(200) % 3 == 0)) % 10
    torch.save({"clean_label": LABELS[:200], "random_label1": noisy}, root / "CIFAR-10_human.pt")
    votes = (LABELS[200:] + (np.arange(100) % 4 == 0)) % 10
    np.save(root / "cifar10h-counts.npy", 50 * np.eye(10, dtype=int)[votes])
    classes = Cifar10(root=str(root)).load(0).classes
    for expert, prefix, truth in (("cifar10n", "train", noisy), ("cifar10h", "test", votes)):
        run = outputs.train(*TINY, f"data.root={root}", f"expert={expert}", "method=staged")
        test, bought = rows_of(run / "test_decisions.csv"), rows_of(run / "answers.csv")
        given = {row["id"]: row.get("answer") or row["expert_answer"] for row in test + bought}
        assert len(test) + len(bought) == len(truth)
        assert given == {f"{prefix}-{n}": classes[answer] for n, answer in enumerate(truth)}
        assert record_of(run)["test"]["cases"] == len(truth) // 10


@pytest.mark.slow
def test_the_real_files_have_their_published_accuracies():
    root = ROOT.parent / "shared" / "data" / "cifar10"
    if not root.is_dir():
        pytest.skip("the real CIFAR-10, CIFAR-10N and CIFAR-10H files are not present")
    dataset = Cifar10(root=str(root), download=False).load(0)
    for kind, split, accuracy in ((Cifar10N, "train", 0.828), (Cifar10H, "test", 0.952)):
        given = kind(root=str(root)).answers(dataset, split, 0)[:, 0]
        assert np.mean(given == dataset.split(split).labels) == pytest.approx(accuracy, abs=0.007)
