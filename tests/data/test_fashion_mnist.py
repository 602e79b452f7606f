"""Fashion-MNIST, on small made-up files in the real format."""

import gzip
import struct
import threading
from functools import partial
from hashlib import md5
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from deferkit.core.errors import UserError
from deferkit.data import FashionMnist

PIXELS = np.random.default_rng(0).integers(256, size=(300, 28, 28), dtype=np.uint8)
LABELS = (np.arange(300) % 10).astype(np.uint8)
INSTALLED = Path("/usr/share/datasets/fashion-mnist")


def write_fashion(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in (("train", slice(200)), ("t10k", slice(200, 300))):
        for kind, values in (("images", PIXELS[rows]), ("labels", LABELS[rows])):
            header = struct.pack(f">4B{values.ndim}I", 0, 0, 8, values.ndim, *values.shape)
            path = folder / f"{split}-{kind}-idx{values.ndim}-ubyte.gz"
            path.write_bytes(gzip.compress(header + values.tobytes()))


@pytest.mark.parametrize("below", ["", "FashionMNIST/raw"])
def test_both_layouts_give_each_image_its_label_and_one_split(tmp_path, below):
    write_fashion(tmp_path / below)
    dataset = FashionMnist(root=str(tmp_path), download=False).load(0)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (180, 20, 100)
    assert not set(dataset.train.ids) & set(dataset.validation.ids)
    for cases, offset in ((dataset.train, 0), (dataset.validation, 0), (dataset.test, 200)):
        numbers = [offset + int(name.split("-")[-1]) for name in cases.ids]
        assert np.array_equal(cases.inputs, PIXELS[numbers, None])
        assert np.array_equal(cases.labels, LABELS[numbers])


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-20], lambda b: gzip.compress(gzip.decompress(b)[:-1]), lambda b: b""]
)
def test_a_damaged_file_is_named_and_changes_the_fingerprint(tmp_path, damage):
    write_fashion(tmp_path)
    source = FashionMnist(root=str(tmp_path), download=False)
    path, before = tmp_path / "t10k-images-idx3-ubyte.gz", source.fingerprint()
    path.write_bytes(damage(path.read_bytes()))
    assert source.fingerprint() != before
    with pytest.raises(UserError, match=f"{path.name} is cut short"):
        source.load(0)


def test_torchvision_downloads_the_files_once(tmp_path, monkeypatch):
    from torchvision.datasets import FashionMNIST

    write_fashion(served := tmp_path / "served")
    files = [(path.name, md5(path.read_bytes()).hexdigest()) for path in served.iterdir()]
    source = FashionMnist(root=str(tmp_path / "data"))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as host:
        monkeypatch.setattr(FashionMNIST, "mirrors", [f"http://127.0.0.1:{host.server_port}/"])
        monkeypatch.setattr(FashionMNIST, "resources", files)
        threading.Thread(target=host.serve_forever, daemon=True).start()
        try:
            source.fingerprint()
        finally:
            host.shutdown()
    assert np.array_equal(source.load(0).test.inputs, PIXELS[200:, None])


@pytest.mark.skipif(not INSTALLED.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_files_have_their_published_counts_and_mean():
    dataset = FashionMnist(root=str(INSTALLED), download=False).load(0)
    assert np.bincount(dataset.train.labels).tolist() == [5400] * 10
    assert np.bincount(dataset.test.labels).tolist() == [1000] * 10
    assert dataset.train.inputs.mean() / 255 == pytest.approx(0.286, abs=0.001)
