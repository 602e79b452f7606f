"""Find the runs under some folders, and set aside those that must not be averaged."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import pandas as pd
from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError
from typing_extensions import TypedDict, is_typeddict

from deferkit.core.errors import UserError, require
from deferkit.core.hashing import file_digest
from deferkit.core.records import Record
from deferkit.core.run_folder import CONFIG_FILE, RESULT_FILE, read_record
from deferkit.report.runs import Run, group_runs
from deferkit.report.settings import identity, settings_of

_FINITE = AfterValidator(lambda value: value if abs(value or 0) < sys.float_info.max else None)
_TEXT = BeforeValidator(lambda value: "" if value is None else str(value))


class LeftOut(NamedTuple):
    """`status` is failed, waiting, unfinished, unreadable or repeated."""

    folder: Path
    name: str
    status: str
    reason: str


def load_results(*folders: str | Path, rounds: bool = False) -> pd.DataFrame:
    """A row for each finished run, with the values that `deferkit report` draws on.

    A column is a dotted key of the config, such as `model.width`, or of the record, such as
    `test.system_accuracy`. `run` and `folder` say where the run is. A warning names any run that
    is left out because it is unfinished, unreadable or a repeat of another.

    Args:
        *folders: Runs, or folders that hold runs at any depth.
        rounds: Gives a row for each round of queries instead. It has the run's config, and the
            round's `round`, `answers_used`, `disagreement` and test metrics.
    """
    found, left_out = find_runs([Path(folder) for folder in folders or ["."]])
    if left_out:
        names = ", ".join(f"{run.name} ({run.status})" for run in left_out)
        warnings.warn(f"These runs have no row: {names}.", stacklevel=2)
    runs = [run for group in group_runs(found) for run in group.runs]
    by_round = (run.config | row for run in runs for row in run.record["rounds"])
    frame = pd.DataFrame(by_round if rounds else (run.row for run in runs))
    # A method that has no loss has a null `loss`, beside the `loss.name` of the others.
    return frame.drop(columns=[name for name in frame if f"{name}.name" in frame])


def find_runs(roots: Sequence[Path]) -> tuple[list[Run], list[LeftOut]]:
    folders = _without_copies(_run_folders(roots))
    require(
        folders,
        f"There are no runs under {', '.join(map(str, roots))}. "
        "Give the output_dir of deferkit train.",
    )
    runs: dict[Hashable, Run] = {}
    left_out = []
    for run in map(_read, folders, _distinct_names(folders)):
        if isinstance(run, LeftOut):
            left_out.append(run)
        elif (first := runs.setdefault((identity(run.settings), run.seed), run)) is not run:
            results = "the same" if run.record["test"] == first.record["test"] else "other"
            reason = f"It has the settings and seed of {first.name}, and {results} test metrics."
            left_out.append(LeftOut(run.folder, run.name, "repeated", reason))
    return list(runs.values()), sorted(left_out, key=lambda run: (run.status, run.folder))


def _without_copies(folders: Iterable[Path]) -> list[Path]:
    originals: dict[Hashable, Path] = {}
    for folder in folders:
        try:
            originals.setdefault((folder.name, file_digest(folder / RESULT_FILE)), folder)
        except OSError:
            originals[folder] = folder
    return list(originals.values())


def _distinct_names(folders: Sequence[Path]) -> list[str]:
    ends = [[path.parts[start:] for start in reversed(range(len(path.parts)))] for path in folders]
    uses = Counter(end for own in ends for end in own)
    return [str(Path(*next(end for end in own if uses[end] == 1))) for own in ends]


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


def _read(folder: Path, name: str) -> Run | LeftOut:
    if not (folder / RESULT_FILE).exists():
        return LeftOut(folder, name, "unfinished", "It is still running, or was stopped.")
    try:
        record = validated(read_record(folder))
        seed = record["config"].get("seed")
        require(isinstance(seed, int | None), "The record is damaged: its seed is not a number.")
    except (UserError, OSError) as error:
        return LeftOut(folder, name, "unreadable", str(error).replace(f"{folder}{os.sep}", ""))
    if record["status"] != "finished":
        return LeftOut(folder, name, record["status"], record["message"])
    return Run(folder, name, record, settings_of(record), seed)


def _lenient(kind: Any) -> Any:
    """The same type, in which any value may be missing."""
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        fields = {name: _lenient(field) for name, field in get_type_hints(kind).items()}
        blank = dict.fromkeys(fields)
        filled = BeforeValidator(lambda v: blank | (v or {}) if isinstance(v, dict | None) else v)
        return Annotated[TypedDict(kind.__name__, fields), filled]  # type: ignore[operator]
    if origin in (list, dict):
        emptied = BeforeValidator(lambda value: origin() if value is None else value)
        return Annotated[origin[tuple(map(_lenient, arguments))], emptied]
    if type(None) in arguments:
        return _lenient(arguments[0]) | None
    if kind is bool:
        return bool | None
    if kind in (int, float):
        return Annotated[int | float | None, _FINITE]
    return Annotated[str, _TEXT] if kind is str else kind


_RECORD: TypeAdapter[Record] = TypeAdapter(_lenient(Record))


def validated(record: Record) -> Record:
    """A copy with every declared key: None, or empty, where the record has no value for it."""
    try:
        whole = _RECORD.validate_python(record, strict=True)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])).removesuffix(".int")
        raise UserError(
            f"The record is damaged: '{place}' holds the wrong kind of value."
        ) from error
    has_figures = whole["status"] != "finished" or whole["test"]
    require(has_figures, "The record says it is finished but holds no test metrics.")
    return whole
