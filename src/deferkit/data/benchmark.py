"""A published data set with an official test set, whose files are downloaded if absent."""

import contextlib
import os
import socket
import sys
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from filelock import FileLock

from deferkit.core.errors import require
from deferkit.core.files import data_cache
from deferkit.core.hashing import file_digest
from deferkit.data.source import DataSource
from deferkit.data.splitting import check_shares

_DOWNLOAD_PATIENCE_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Benchmark(DataSource):
    """The official test set is the test split.

    Args:
        root: The folder that holds the files.
        download: Whether torchvision downloads the official files if they are not there.
        validation_share: The fraction of the training images held out for making choices.
    """

    root: str = "data"
    download: bool = True
    validation_share: float = 0.1

    title: ClassVar[str]

    def __post_init__(self) -> None:
        check_shares(self.validation_share)

    def fingerprint(self) -> str:
        return file_digest(*self._files())

    @abstractmethod
    def _find(self, root: Path) -> list[Path]:
        """The training files and then the test files, or none if they are not under `root`."""

    @abstractmethod
    def _fetch(self, root: Path) -> None:
        """What it downloads must appear whole, since other jobs look without taking the lock."""

    @abstractmethod
    def _expected(self) -> str:
        """What `root` must hold, in words."""

    def _files(self) -> list[Path]:
        root = Path(self.root).expanduser().resolve()
        target, reason = _download_folder(root), "data.download is false"
        files = self._find(root) or self._find(target)
        if self.download and not files:
            reason = self._try_download(target)
            files = self._find(target)
        require(
            files,
            f"{self.title} is not in {root} and was not downloaded ({reason}). Put there "
            f"{self._expected()}. data.root=FOLDER looks elsewhere.",
        )
        return files

    def _try_download(self, target: Path) -> str:
        """Runs one download at a time. Returns why it failed, if it did."""
        data_cache().mkdir(parents=True, exist_ok=True)
        patience = socket.getdefaulttimeout()
        socket.setdefaulttimeout(_DOWNLOAD_PATIENCE_SECONDS)
        try:
            with FileLock(data_cache() / "download.lock"), contextlib.redirect_stdout(sys.stderr):
                if not self._find(target):
                    self._fetch(target)
        except (OSError, RuntimeError) as error:
            return str(error)
        finally:
            socket.setdefaulttimeout(patience)
        return ""


def _download_folder(root: Path) -> Path:
    """The root itself, or a folder in the cache if the root is read-only."""
    nearest = next(folder for folder in (root, *root.parents) if folder.exists())
    writable = os.access(nearest, os.W_OK) and nearest.stat().st_mode & 0o222
    return root if writable else data_cache() / "downloads"
