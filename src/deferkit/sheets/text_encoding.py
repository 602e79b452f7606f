"""Which encoding a text file has."""

import codecs
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from deferkit.core.errors import UserError, require

_PIECE_BYTES = 1 << 20
_LINES_JUDGED = 2000
# What spreadsheets save in. Where a sample fits several about as well, the earlier one is taken.
_UNICODE = ("utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be")
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp949")
_ABOUT_AS_WELL = 0.05
_UTF8_ACCENT = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")


class MixedEncodings(UserError):
    pass


def pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece


def is_code_page(encoding: str | None) -> bool:
    return encoding is not None and not encoding.lower().startswith("utf")


def find_encoding(path: Path) -> str:
    """By charset-normalizer, on the lines that can tell."""
    with path.open("rb") as file:
        sample = file.read(4096)
        # A byte order mark says it all, and a longer sample could end inside a character.
        is_marked = sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        sample = sample[:4] if is_marked else sample
        if not (is_wide := is_marked or sample.count(0) > len(sample) / 8):
            file.seek(0)
            telling = (line for line in file if not line.isascii())
            sample = b"".join(itertools.islice(telling, _LINES_JUDGED))
    order = [*_UNICODE[1:]] if is_wide else [_UNICODE[0], *_CODE_PAGES]
    matches = from_bytes(sample, cp_isolation=order, threshold=10, preemptive_behaviour=False)
    chaos = {name: match.chaos for match in matches for name in match.could_be_from_charset}
    require(chaos, f"{path.name} is not a table. Save it as CSV, TSV, Parquet or xlsx.")
    if "utf_8" in chaos:
        return "utf-8-sig"
    found = next(
        name for name in order if chaos.get(name, 99) <= min(chaos.values()) + _ABOUT_AS_WELL
    )
    if found == "cp1252" and _UTF8_ACCENT.search(sample):
        raise MixedEncodings(f"{path.name} is not UTF-8 throughout. Save it all as UTF-8.")
    return found
