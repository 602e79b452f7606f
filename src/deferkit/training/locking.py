"""One process at a time in a run's or a stage's folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from deferkit import parallel
from deferkit.training.progress import tell


@contextmanager
def held(folder: Path, waiting_message: str) -> Iterator[None]:
    """Rank 0 holds the folder's lock. The system frees it if the process is killed."""
    lock = FileLock(folder / ".lock")

    def acquire() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            tell(waiting_message)
            lock.acquire()
        for leftover in folder.glob(".partial-*"):
            leftover.unlink()

    parallel.from_first_rank(acquire)
    try:
        yield
    finally:
        lock.release()
