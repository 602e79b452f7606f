"""Images with over 8 bits to a value, as scanners and microscopes write them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# Not EPS, which Pillow would hand to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# The values that are black and white, for whole numbers and for fractions.
Levels = dict[str, list[float]]

_USUAL = {"whole": [0.0, 65535.0], "fractional": [0.0, 1.0]}
_BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLE_FORMAT = 258, 262, 274, 339
_WHITE_IS_ZERO, _CMYK = 0, 5
_MOST_VALUES = 1 << 28
# Of an image's values, this share at each end may be dead or hot pixels.
_OUTLIERS = 0.001


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Given a path, Pillow maps a plain TIFF into memory, which scrambles a rotated one."""
    with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
        yield image


def deep_values(path: Path, raw: bool = False) -> np.ndarray | None:
    """(H, W) or (H, W, 3), or None for an ordinary image. `raw` skips a TIFF's display tags."""
    try:
        with opened(path) as image:
            if image.format == "TIFF":
                _refuse_a_stack(image)
                tags = image.tag_v2  # type: ignore[attr-defined]
                bits, signed = (int(np.max(tags.get(tag, 1))) for tag in (_BITS, _SAMPLE_FORMAT))
                if image.mode[0] not in "IF" and (bits > 8 or signed > 1):
                    return _from_tiff(path, raw)
                if image.mode[0] in "IF" and not raw and tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
                    values = np.asarray(ImageOps.exif_transpose(image))
                    return 1 - values if image.mode == "F" else 2**bits - 1 - values.astype(int)
            return np.asarray(ImageOps.exif_transpose(image)) if image.mode[0] in "IF" else None
    except UnidentifiedImageError:
        if path.suffix.lower() not in (".tif", ".tiff"):
            raise
        return _from_tiff(path, raw)


def levels_of(images: Iterable[np.ndarray | None]) -> Levels:
    """One range for all, since brightness may matter: the usual one, if they fill much of it."""
    ranges: dict[str, list[np.ndarray]] = {}
    for values in images:
        if values is not None and np.isfinite(values).any():
            ends = np.quantile(values[np.isfinite(values)], (_OUTLIERS, 1 - _OUTLIERS))
            ranges.setdefault(_kind(values), []).append(ends)
    levels = {}
    for kind, found in ranges.items():
        (low, high), (black, white) = (float(np.min(found)), float(np.max(found))), _USUAL[kind]
        is_usual = black <= low and high <= white and high - low >= white / 4
        levels[kind] = _USUAL[kind] if is_usual or low == high else [low, high]
    return levels


def eight_bit(values: np.ndarray, levels: Levels) -> Image.Image:
    kind = _kind(values)
    # With nothing learned, fractions that pass 1 are taken to run to 255.
    is_bytes = kind == "fractional" and np.nanmax(values) > 2
    black, white = levels.get(kind, [0.0, 255.0] if is_bytes else _USUAL[kind])
    scaled = (np.nan_to_num(values.astype(float), nan=black).clip(black, white) - black) * 255
    return Image.fromarray((scaled / (white - black)).astype(np.uint8))


def _kind(values: np.ndarray) -> str:
    return "fractional" if values.dtype.kind == "f" else "whole"


def _refuse_a_stack(image: Image.Image) -> None:
    """A smaller second page is only a preview."""
    size = image.size
    if getattr(image, "is_animated", False):
        image.seek(1)
        if image.size == size:
            raise ValueError("it is a stack of several, and a case has one")
        image.seek(0)


def _from_tiff(path: Path, raw: bool) -> np.ndarray:
    """Pillow reads no doubles, and only the top 8 bits of a colour."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        colours = [series.shape[n] for n, axis in enumerate(series.axes) if axis == "S"]
        if series.axes.strip("S") != "YX" or colours not in ([], [2], [3], [4]):
            raise ValueError(
                f"it has the shape {series.shape}, and a case has one grey or colour image"
            )
        if series.size > _MOST_VALUES:
            raise ValueError("it is too large")
        values = series.asarray()
        values = np.moveaxis(values, series.axes.index("S"), -1) if colours else values[..., None]
        values = values[..., :3] if raw else _displayed(values, series.keyframe)
        return values if values.shape[2] == 3 else values[..., 0]


def _displayed(samples: np.ndarray, page: Any) -> np.ndarray:
    """tifffile leaves the meaning of the (H, W, samples) array, and its orientation, to us."""
    from tifffile import EXTRASAMPLE

    white = 1.0 if samples.dtype.kind == "f" else 2**page.bitspersample - 1
    values, last = samples[..., : 3 if samples.shape[2] > 2 else 1].astype(float), samples[..., -1:]
    if page.photometric in (_WHITE_IS_ZERO, _CMYK):
        values = white - values
    if page.photometric == _CMYK or EXTRASAMPLE.UNASSALPHA in page.extrasamples:
        values *= 1 - last / white if page.photometric == _CMYK else last / white
    if {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & {*page.extrasamples}:
        values += white - last
    # Orientations 5 to 8 are 1 to 4 of the transposed image.
    turn = int(page.tags.valueof(_ORIENTATION) or 1) - 1
    values = values.swapaxes(0, 1) if turn >= 4 else values
    values = np.flip(values, [(), (1,), (0, 1), (0,)][turn % 4])
    return values if samples.dtype.kind == "f" else values.round().astype(int)
