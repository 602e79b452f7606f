"""The files of a run's folder, and which run of an `output_dir` is the current one."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from deferkit.core import migrations
from deferkit.core.errors import UserError, require
from deferkit.core.files import write_json
from deferkit.core.records import RECORD_FORMAT, Record
from deferkit.core.verdict import is_rejected

RESULT_FILE = "result.json"
# Written when a run starts. With no result beside it, the run is unfinished.
CONFIG_FILE = "config.json"
DECISIONS_FILE = "test_decisions.csv"
BASELINE_DECISIONS_FILE = "baseline_decisions.csv"
METRICS_FILE = "metrics.csv"
ANSWERS_FILE = "answers.csv"
FITTED_FILE = "fitted_cases.csv"
QUERIES_FILE = "queries.csv"
FILLED_QUERY_FILES = (QUERIES_FILE, "queries.xlsx")
STAGES_FOLDER = ".stages"
POLICY_FILE = "policy.pt"
# In an `output_dir`: names the run that finished, or was asked for, last, unless it was rejected.
CURRENT_FILE = ".current.json"
# Marks a run that used an answer which has since been withdrawn or changed.
OUTDATED_FILE = "outdated"
# No command's output may replace these.
PRECIOUS_FILES = (
    RESULT_FILE,
    CONFIG_FILE,
    POLICY_FILE,
    ANSWERS_FILE,
    DECISIONS_FILE,
    FITTED_FILE,
    *FILLED_QUERY_FILES,
)


def query_files(folder: Path) -> list[Path]:
    """Also copies such as `queries (1).csv`, but not a spreadsheet's lock file."""
    found = (path for path in folder.glob("*[qQ]ueries*") if path.name[0] not in ".~")
    return sorted(
        path
        for path in found
        if path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")
    )


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / RESULT_FILE, record)


def mark_as_current(folder: Path) -> None:
    """Commands that are given its `output_dir` then take this run, also from a copy.

    A rejected router does not take the place of one that was not.
    """
    with suppress(OSError):
        if is_rejected(read_record(folder)):
            before = next((run for run in _finished_runs(folder.parent) if run != folder), folder)
            folder = folder if is_rejected(read_record(before)) else before
        write_json(folder.parent / CURRENT_FILE, {"format": RECORD_FORMAT, "run": folder.name})


def read_record(folder: Path) -> Record:
    path = folder / RESULT_FILE
    require(path.is_file(), f"{folder} holds no {RESULT_FILE}. Give the folder of one run.")
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Run its command again.") from error
    require(
        isinstance(record, dict) and {"format", "status", "config"} <= record.keys(),
        f"{path} is not a deferkit record. Give the folder of one run.",
    )
    check_format(path, record["format"], RECORD_FORMAT)
    return cast(Record, migrations.record(record))


def check_format(path: Path | str, found: object, newest: int) -> None:
    require(
        isinstance(found, int) and 1 <= found <= newest,
        f"{path} has format {found}, and this deferkit reads up to {newest}. Upgrade deferkit.",
    )


def newest_run(path: Path) -> Path:
    """The path itself, or the current finished run in it if it is an `output_dir`."""
    if not path.is_dir() or any((path / name).is_file() for name in (RESULT_FILE, POLICY_FILE)):
        return path
    run = next(_finished_runs(path), None)
    require(
        run or not any(path.glob(f"*/{RESULT_FILE}")),
        f"{path} holds no finished run. Run its command again to finish one.",
    )
    return run or path


def _finished_runs(path: Path) -> Iterator[Path]:
    """The current one, and then the newest first. A student is taken only by its own name."""

    def age(folder: Path) -> int:
        return max(
            f.stat().st_mtime_ns for f in folder.iterdir() if f.name in (RESULT_FILE, CONFIG_FILE)
        )

    runs = sorted((file.parent for file in path.glob(f"*/{RESULT_FILE}")), key=age, reverse=True)
    with suppress(OSError, ValueError, KeyError, TypeError):
        current = json.loads((path / CURRENT_FILE).read_text(encoding="utf-8"))["run"]
        runs.sort(key=lambda folder: folder.name != current)
    for folder in runs:
        with suppress(UserError):
            record = read_record(folder)
            if record["status"] == "finished" and "distillation" not in record:
                yield folder
