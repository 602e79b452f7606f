"""From a column of image paths to pixels, or to an encoder's vectors."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from deferkit.core.errors import require
from deferkit.preprocessing import PREPROCESSING_FORMAT
from deferkit.preprocessing.encoders.base import Scaling
from deferkit.preprocessing.encoders.files import EncoderFiles
from deferkit.preprocessing.encoders.image import ImageEncoder

if TYPE_CHECKING:
    from deferkit.sheets.sheet import Sheet

_SIZES = range(8, 1025)


@dataclass(frozen=True)
class ImageEmbedding:
    """`size` is the side of the images that the encoder is given."""

    encoder: ImageEncoder
    size: int
    scaling: Scaling


@dataclass(frozen=True)
class ImagePreprocessor:
    """`size` is the side to which each file is decoded.

    A policy that learned from deep TIFFs before their display tags were read keeps `raw_tiffs`.
    """

    column: str
    id_column: str | None
    size: int
    embedding: ImageEmbedding | None = None
    levels: dict[str, list[float]] | None = None
    raw_tiffs: bool = False

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        embedding = None
        if stored := state["embedding"]:
            encoder = ImageEncoder(EncoderFiles(**stored["encoder"]))
            embedding = ImageEmbedding(encoder, stored["size"], Scaling(**stored["scaling"]))
        deep = state["levels"], state["raw_tiffs"]
        return cls(state["column"], state["id_column"], state["size"], embedding, *deep)

    def state(self) -> dict[str, Any]:
        embedding = self.embedding and {
            "encoder": asdict(self.embedding.encoder.files),
            "size": self.embedding.size,
            "scaling": asdict(self.embedding.scaling),
        }
        return {
            **vars(self),
            "format": PREPROCESSING_FORMAT,
            "kind": "images",
            "embedding": embedding,
        }

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def transform(self, sheet: "Sheet") -> np.ndarray:
        from deferkit.preprocessing.image_files import ImageFiles

        files = ImageFiles(sheet, self.column, self.levels, self.raw_tiffs)
        if (embedding := self.embedding) is None:
            return files.pixels(slice(None), self.size)
        if not files:
            return np.empty((0, len(embedding.scaling.centre)), dtype=np.float32)
        vectors = embedding.encoder.embed(
            len(files), lambda rows: files.pixels(rows, self.size), embedding.size
        )
        return embedding.scaling.apply(vectors)


def check_image_size(size: int | None) -> None:
    require(
        size is None or size in _SIZES,
        f"data.image_size must be from {_SIZES[0]} to {_SIZES[-1]} pixels, but it is {size}.",
    )
