"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import gzip
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.hashing import file_digest
from deferkit.data.cifar_files import download_folder, try_download
from deferkit.data.source import DataSource
from deferkit.data.splitting import check_shares, numbered_ids, stratified_rows

_NAMES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle_boot"
CLASSES = tuple(_NAMES.split())
_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_TORCHVISION_FOLDER = Path("FashionMNIST", "raw")


@dataclass(frozen=True, kw_only=True)
class FashionMnist(DataSource):
    """70,000 grey 28×28 images of clothes. The official test set is the test split.

    Args:
        root: A folder that holds the four `.gz` files, or torchvision's `FashionMNIST` folder.
        download: Whether torchvision downloads the files if they are not there.
        validation_share: The fraction of the training images held out for validation.
    """

    root: str = "data"
    download: bool = True
    validation_share: float = 0.1

    def __post_init__(self) -> None:
        check_shares(self.validation_share)

    def fingerprint(self) -> str:
        return file_digest(*self._files())

    def load(self, seed: int) -> Dataset:
        files = self._files()
        known, test = _cases("train", *files[:2]), _cases("test", *files[2:])
        rows = stratified_rows(known.labels, (self.validation_share,), seed)
        return Dataset(known.take(rows[0]), known.take(rows[1]), test, CLASSES)

    def _files(self) -> list[Path]:
        root = Path(self.root).expanduser().resolve()
        target = download_folder(root) / _TORCHVISION_FOLDER
        for folder in (root, root / _TORCHVISION_FOLDER, target):
            if _holds_files(folder):
                return [folder / name for name in _FILES]
        reason = try_download(lambda: _fetch(target)) if self.download else "data.download is false"
        require(
            _holds_files(target),
            f"Fashion-MNIST is not in {root} and was not downloaded ({reason}). Give data.root a "
            f"folder that holds {', '.join(_FILES)}.",
        )
        return [target / name for name in _FILES]


def _holds_files(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _FILES)


def _fetch(target: Path) -> None:
    from torchvision.datasets import FashionMNIST

    if _holds_files(target):
        return
    target.mkdir(parents=True, exist_ok=True)
    # Each file appears whole, because other jobs look for it without taking the lock.
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        FashionMNIST(scratch, download=True)
        for name in _FILES:
            Path(scratch, _TORCHVISION_FOLDER, name).replace(target / name)


def _cases(split: str, images: Path, labels: Path) -> Cases:
    pixels, classes = _read_idx(images, 1, 28, 28), _read_idx(labels).astype(np.int64)
    return Cases(numbered_ids(len(classes), f"fashion-{split}-"), pixels, classes)


def _read_idx(path: Path, *shape: int) -> np.ndarray:
    """An IDX file has a four-byte header, a four-byte length for each axis, and then bytes."""
    try:
        content = bytearray(gzip.decompress(path.read_bytes()))
        values = np.frombuffer(content, np.uint8, offset=4 + 4 * content[3])
        return values.reshape(int.from_bytes(content[4:8]), *shape)
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise UserError(
            f"{path} is cut short or is not Fashion-MNIST ({reason_of(error)}). Fetch it again."
        ) from error
