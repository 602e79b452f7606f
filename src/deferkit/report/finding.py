"""Find the runs under some folders, and set aside those that must not be averaged."""

import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from deferkit.core.errors import UserError, require
from deferkit.core.records import CONFIG_FILE, RESULT_FILE, Record, read_record
from deferkit.report.settings import Settings, identity, settings_of
from deferkit.report.validating import validated


@dataclass(frozen=True)
class Run:
    """A finished run. Its record has every key of the format (see `validated`)."""

    folder: Path
    record: Record
    settings: Settings
    seed: int | None


@dataclass(frozen=True)
class LeftOut:
    """`status` is failed, waiting, unfinished, unreadable or repeated."""

    folder: Path
    status: str
    reason: str


def find_runs(roots: Sequence[Path]) -> tuple[list[Run], list[LeftOut]]:
    found = [_read(folder) for folder in _run_folders(roots)]
    require(
        found,
        f"There are no runs under {', '.join(map(str, roots))}. "
        "Give the output_dir of deferkit train.",
    )
    runs: dict[Hashable, Run] = {}
    repeats = []
    for run in found:
        if isinstance(run, Run):
            first = runs.setdefault((identity(run.settings), run.seed), run)
            if first.folder.name != run.folder.name:
                reason = f"It has the same settings and seed as {first.folder.name}."
                repeats.append(LeftOut(run.folder, "repeated", reason))
    # A copy taken before its run finished is still that run.
    finished_names = {run.folder.name for run in runs.values()}
    others = [
        run for run in found if isinstance(run, LeftOut) and run.folder.name not in finished_names
    ]
    left_out = {run.folder.name: run for run in [*others, *repeats]}
    return list(runs.values()), sorted(left_out.values(), key=lambda run: (run.status, run.folder))


def _run_folders(roots: Sequence[Path]) -> Iterator[Path]:
    visited = set()
    for root in roots:
        require(root.exists(), f"There is no folder {root}. Give the output_dir of deferkit train.")
        require(root.is_dir(), f"{root} is a file. Give the folder that holds the runs.")
        for parent, children, files in os.walk(root, followlinks=True):
            folder = Path(parent).resolve()
            if folder in visited:
                children.clear()
                continue
            visited.add(folder)
            children[:] = sorted(name for name in children if not name.startswith("."))
            if RESULT_FILE in files or CONFIG_FILE in files:
                yield folder


def _read(folder: Path) -> Run | LeftOut:
    if not (folder / RESULT_FILE).exists():
        return LeftOut(folder, "unfinished", "It is still running, or was stopped.")
    try:
        record = validated(read_record(folder))
        seed = record["config"].get("seed")
        require(isinstance(seed, int | None), "The record is damaged: its seed is not a number.")
    except (UserError, OSError) as error:
        return LeftOut(folder, "unreadable", str(error).replace(f"{folder}{os.sep}", ""))
    if record["status"] != "finished":
        return LeftOut(folder, record["status"], record["message"])
    return Run(folder, record, settings_of(record), seed)
