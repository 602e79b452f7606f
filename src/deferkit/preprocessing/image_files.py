"""The images that a table's column names."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from deferkit.preprocessing.deep_images import Levels, deep_values, eight_bit, levels_of, opened
from deferkit.sheets.sheet import Sheet

_FILES_MEASURED = 200
_THREADS = 4
T = TypeVar("T")


class ImageFiles:
    """Making one checks that every file is there. Paths start from the table's folder."""

    def __init__(
        self, sheet: Sheet, column: str, levels: Levels | None = None, raw_tiffs: bool = False
    ) -> None:
        self._sheet, self._column, self.levels, self._raw = sheet, column, levels or {}, raw_tiffs
        self.paths = [
            self._find(position, text) for position, text in enumerate(sheet.text(column))
        ]

    def __len__(self) -> int:
        return len(self.paths)

    def measure_levels(self, positions: np.ndarray) -> None:
        """Learn from these images which values are black and white, if they have over 8 bits."""
        sample = positions[:: 1 + len(positions) // _FILES_MEASURED]
        self.levels = levels_of(self._read(place, deep_values) for place in sample)

    def open(self, position: int, least: int) -> Image.Image:
        """Upright and in RGB. A large JPEG is decoded smaller, to no less than `least`."""

        def decoded(path: Path) -> Image.Image:
            if (values := deep_values(path, self._raw)) is not None:
                return _as_rgb(eight_bit(values, self.levels))
            with opened(path) as stored:
                stored.draft("RGB", (least, least))
                return _as_rgb(ImageOps.exif_transpose(stored))

        return self._read(position, decoded)

    def _read(self, position: int, read: Callable[[Path], T]) -> T:
        try:
            return read(self.paths[position])
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            reason = "its format is unknown" if type(error) is UnidentifiedImageError else error
            problem = f"cannot be read as an image ({reason}). Save it again as PNG or JPEG"
            raise self._sheet.fault(position, self._column, problem) from error

    def pixels(self, rows: slice, size: int) -> np.ndarray:
        """(N, 3, size, size) bytes, stored channels-last. Images are stretched, never cropped."""

        def square(position: int) -> Image.Image:
            return self.open(position, 2 * size).resize((size, size), Image.Resampling.BICUBIC)

        positions = range(len(self))[rows]
        pixels = np.empty((len(positions), size, size, 3), dtype=np.uint8)
        with ThreadPoolExecutor(_THREADS) as pool:
            for row, image in enumerate(pool.map(square, positions)):
                pixels[row] = np.asarray(image)
        return pixels.transpose(0, 3, 1, 2)

    def _find(self, position: int, text: str) -> Path:
        for spelling in (text, text.replace("\\", "/")):
            path = self._sheet.folder / spelling
            try:
                if path.is_file():
                    return path
            except OSError:
                break
        problem = f"names no file. Give an image's path, starting from {self._sheet.folder}"
        raise self._sheet.fault(position, self._column, problem)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
