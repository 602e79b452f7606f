"""What CIFAR-10 and CIFAR-100 (Krizhevsky, 2009) share."""

import fnmatch
import io
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import UserError, reason_of, require
from deferkit.core.hashing import digest, file_digest
from deferkit.core.large_arrays import cached_array
from deferkit.data.benchmark import Benchmark
from deferkit.data.splitting import numbered_ids, stratified_rows
from deferkit.preprocessing.encoders.base import Scaling
from deferkit.preprocessing.encoders.files import EncoderFiles, encoder_fingerprint
from deferkit.preprocessing.encoders.image import ImageEncoder
from deferkit.preprocessing.images import ImageEmbedding, ImagePreprocessor, check_image_size

_SIZE = 32
# One record for each image, so that a split is a single array in the cache.
_RECORD = np.dtype([("pixels", np.uint8, (_SIZE, _SIZE, 3)), ("label", np.uint8)])
_PARQUET_FILES = ("train*.parquet", "test*.parquet")


@dataclass(frozen=True, kw_only=True)
class Cifar(Benchmark):
    """`root` holds the official Python files, or Hugging Face's Parquet ones.

    Args:
        train_cases: Keeps only the first so many training images, validation included.
        encoder: A pretrained image model, whose vectors take the place of the pixels.
        image_size: What the images are enlarged to for the encoder. By default its own size.
    """

    train_cases: int | None = None
    encoder: str | None = None
    image_size: int | None = None

    classes: ClassVar[tuple[str, ...]]
    official_folder: ClassVar[str]
    official_files: ClassVar[tuple[str, ...]]
    parquet_folder: ClassVar[str]
    # The official files have the plural as their key.
    label_column: ClassVar[str]
    id_prefix: ClassVar[str] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_image_size(self.image_size)
        require(
            self.train_cases is None or self.train_cases >= 100,
            "data.train_cases must be 100 or more, or null for all.",
        )
        require(
            self.encoder is not None or self.image_size in (None, _SIZE),
            f"For {self.title}, data.image_size is the size given to data.encoder. Set that too.",
        )

    def fingerprint(self) -> str:
        content, encoder = super().fingerprint(), encoder_fingerprint(self.encoder)
        return digest([content, *encoder]) if encoder else content

    def case_identity(self, seed: int) -> str:
        return super().fingerprint()

    def load(self, seed: int) -> Dataset:
        files = self._files()
        test_files = [path for path in files if path.name.startswith("test")]
        known = self._cases("train", files[: -len(test_files)]).take(slice(self.train_cases))
        test = self._cases("test", test_files)
        rows = stratified_rows(known.labels, (self.validation_share,), seed)
        show = partial(_show, {"train": known.inputs, "test": test.inputs})
        embedding = None
        if self.encoder is not None:
            encoder = ImageEncoder(EncoderFiles.find(self.encoder))
            size = self.image_size or encoder.own_size
            vectors = [_vectors(cases, encoder, size) for cases in (known, test)]
            embedding = ImageEmbedding(encoder, size, Scaling.of(vectors[0][rows[0]]))
            known = replace(known, inputs=embedding.scaling.apply(vectors[0]))
            test = replace(test, inputs=embedding.scaling.apply(vectors[1]))
        train, validation = map(known.take, rows)
        preprocessing = ImagePreprocessor("image", None, _SIZE, embedding).state()
        return Dataset(
            train, validation, test, self.classes, preprocessing=preprocessing, show=show
        )

    def _find(self, root: Path) -> list[Path]:
        official = _matches([root / self.official_folder, root], self.official_files)
        return official or _matches(
            [root / self.parquet_folder, root, root / "data"], _PARQUET_FILES
        )

    def _fetch(self, root: Path) -> None:
        from torchvision import datasets

        published = getattr(datasets, f"CIFAR{len(self.classes)}")
        datasets.utils.download_url(published.url, root, published.filename, published.tgz_md5)
        with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=root) as scratch:
            datasets.utils.extract_archive(root / published.filename, scratch)
            Path(scratch, self.official_folder).rename(root / self.official_folder)

    def _expected(self) -> str:
        return (
            f"either the {self.official_folder} folder from www.cs.toronto.edu/~kriz/cifar.html, "
            f"or train.parquet and test.parquet with the columns img and {self.label_column}"
        )

    def _cases(self, split: str, files: list[Path]) -> Cases:
        name = f"cifar{len(self.classes)}-{file_digest(*files)[:24]}"
        records = cached_array(name, lambda: np.concatenate([*map(self._records, files)]))
        images = records["pixels"].transpose(0, 3, 1, 2)
        labels = np.array(records["label"], dtype=np.int64)
        return Cases(numbered_ids(len(labels), f"{self.id_prefix}{split}-"), images, labels)

    def _records(self, path: Path) -> np.ndarray:
        read = _read_parquet if path.suffix == ".parquet" else _read_batch
        try:
            pixels, labels = read(path, self.label_column)
            if not 0 <= np.min(labels) <= np.max(labels) < len(self.classes):
                raise ValueError(f"its labels are not 0 to {len(self.classes) - 1}")
            records = np.empty(len(labels), _RECORD)
            records["pixels"], records["label"] = pixels, labels
        except Exception as error:
            raise UserError(
                f"{path} is cut short or is not {self.title} ({reason_of(error)}). Fetch it again, "
                "or give another data.root."
            ) from error
        return records


def _matches(folders: list[Path], patterns: tuple[str, ...]) -> list[Path]:
    """The files of the first folder that has any. It must have some for each pattern."""
    for folder in folders:
        # One listing, since another job's download may appear between two looks.
        present = sorted(path.name for path in folder.glob("*") if path.is_file())
        found = {pattern: fnmatch.filter(present, pattern) for pattern in patterns}
        if any(found.values()):
            missing = ", ".join(each.replace("*", "") for each in patterns if not found[each])
            require(not missing, f"{folder} lacks {missing}. Fetch the data set again.")
            return [folder / name for names in found.values() for name in names]
    return []


def _read_parquet(path: Path, label_column: str) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow.parquet as pq
    from PIL import Image

    table = pq.read_table(path)
    if label_column not in table.column_names:
        raise ValueError(f"it has no column {label_column}")
    images = table["img" if "img" in table.column_names else "image"].to_pylist()
    pixels = np.empty((len(images), 32, 32, 3), np.uint8)
    for row, image in enumerate(images):
        pixels[row] = np.asarray(Image.open(io.BytesIO(image["bytes"])).convert("RGB"))
    return pixels, table[label_column].to_numpy()


class _ArraysOnly(pickle.Unpickler):
    """The official files are pickles. This reader builds arrays, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("ndarray", "dtype", "_reconstruct"):
            return np.empty(0).__reduce__()[0] if name == "_reconstruct" else getattr(np, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _read_batch(path: Path, label_column: str) -> tuple[np.ndarray, np.ndarray]:
    with path.open("rb") as file:
        batch = _ArraysOnly(file, encoding="latin1").load()
    pixels = batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return pixels, np.array(batch[f"{label_column}s"])


def _vectors(cases: Cases, encoder: ImageEncoder, size: int) -> np.ndarray:
    return encoder.embed_once(cases.fingerprint, len(cases), cases.inputs.__getitem__, size)


def _show(images: dict[str, np.ndarray], ids: Sequence[str]) -> list[dict[str, Any]]:
    from PIL import Image

    places = (case.split("-")[-2:] for case in ids)
    pixels = (images[split][int(number)].transpose(1, 2, 0) for split, number in places)
    return [{"image": Image.fromarray(image)} for image in pixels]
