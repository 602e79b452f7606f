"""Atomic writes, the cache folder, and public data that the user downloads."""

import json
import math
import os
import platform
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from deferkit.core.errors import UserError

_OWN = f".partial-{zlib.crc32(platform.node().encode()):08x}-"


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `target` only if the block ends without an error."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(target.parent)
    # The suffix is kept because some writers choose their format by it.
    scratch = target.with_name(f"{_OWN}{os.getpid()}-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, scratch, str(scratch)):
            error.filename = str(target)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _remove_leftovers(folder: Path) -> None:
    """The scratch files of this machine's processes that were killed in mid-write."""
    for path in folder.glob(f"{_OWN}[0-9]*-*") if os.name == "posix" else ():
        with suppress(OSError, ValueError):
            try:
                os.kill(int(path.name.removeprefix(_OWN).partition("-")[0]), 0)
            except ProcessLookupError:
                path.unlink()


def write_text(target: Path, text: str) -> None:
    with atomic_path(target) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(target: Path, value: Any) -> None:
    """Write strict JSON: NaN and infinities become null."""
    write_text(target, json.dumps(plain(value), indent=1, allow_nan=False) + "\n")


def plain(value: Any) -> Any:
    """The same value in JSON's own types."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def data_cache() -> Path:
    """Where decoded images and embeddings are kept. It is safe to delete."""
    if chosen := os.environ.get("DEFERKIT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "deferkit"


@dataclass(frozen=True)
class PublishedFile:
    set_name: str
    file_name: str
    repository: str

    def find(self, root: str, key: str) -> Path:
        """Look in `root`, then in a folder named for the set in or beside it."""
        start = Path(root).expanduser().resolve()
        for folder in (start, start / self.set_name, start.parent / self.set_name):
            if (folder / self.file_name).is_file():
                return folder / self.file_name
        raise UserError(
            f"{self.file_name} is not in {start}. Download it from github.com/{self.repository} "
            f"and put it there, or give its folder as {key}."
        )

    def damaged(self, path: Path, reason: object) -> UserError:
        return UserError(
            f"{path} cannot be used: {reason}. Download it again from github.com/{self.repository}."
        )
