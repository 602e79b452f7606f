"""Routing new cases with a stored policy."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import nn

from deferkit.core.cases import KEPT
from deferkit.core.errors import UserError, require
from deferkit.core.records import POLICY_FILE, RESULT_FILE, newest_run, read_record
from deferkit.deferral.rule import Verdicts
from deferkit.policy.evaluation import named, rounded
from deferkit.policy.policy import Policy
from deferkit.preprocessing.restoring import restore
from deferkit.preprocessing.tables.features import Feature
from deferkit.sheets.reading import stream_sheet
from deferkit.sheets.sheet import Sheet, listed

COLUMNS = ("id", "prediction", "defer", "expert", "model_confidence", "expert_confidence")
_VALUES_IN_A_CHUNK = 1 << 24
_MOST_ROWS_IN_A_CHUNK = 50_000

# Case ids, and the inputs that the policy takes.
Chunk = tuple[np.ndarray, np.ndarray]


def policy_at(path: Path, *, trusted: Collection[str] = (), **modules: nn.Module) -> Policy:
    """From a run's folder, an `output_dir` or a policy file. The rest is as for `Policy.load`."""
    require(path.exists(), f"There is no {path}. Give the folder of a finished run.")
    path = newest_run(path)
    if path.is_file():
        return Policy.load(path, trusted=trusted, **modules)
    if (path / RESULT_FILE).is_file():
        status = read_record(path)["status"]
        require(status == "finished", f"The run in {path} is {status}. Run its command again.")
    return Policy.load(path / POLICY_FILE, trusted=trusted, **modules)


def table_features(policy: Policy) -> tuple[Feature, ...]:
    """What each input means, if the policy was trained on a table."""
    state = policy.extras.get("preprocessing")
    return getattr(state and restore(state), "features", ())


def read_cases(policy: Policy, path: Path) -> Iterator[Chunk]:
    """A table's rows as inputs, a chunk at a time. A `.npy` file holds the inputs themselves."""
    shape = policy.task.input_shape
    size = min(_MOST_ROWS_IN_A_CHUNK, max(1, _VALUES_IN_A_CHUNK // math.prod(shape)))
    if path.suffix.lower() == ".npy":
        array = _array_of_cases(path, shape)
        for start in range(0, len(array), size):
            inputs = array[start : start + size]
            require(np.isfinite(inputs).all(), f"{path} holds NaN or infinite values. Remove them.")
            yield _row_numbers(start, len(inputs)), inputs.astype(np.float32)
        return
    state = policy.extras.get("preprocessing")
    preprocessor = None if state is None else restore(state)
    start = 0
    for sheet in stream_sheet(
        path, expected=preprocessor.columns if preprocessor else (), rows=size
    ):
        id_column = sheet.find((preprocessor and preprocessor.id_column) or "id")
        ids = sheet.text(id_column) if id_column else _row_numbers(start, len(sheet))
        start += len(sheet)
        yield ids, preprocessor.transform(sheet) if preprocessor else _raw(sheet, id_column, shape)


def routed(
    policy: Policy,
    chunks: Iterable[Chunk],
    max_defer: float | None = None,
    capacity: Mapping[str, int] | None = None,
) -> Iterator[dict[str, np.ndarray]]:
    """The columns of `COLUMNS`, chunk by chunk. The two limits replace the policy's own.

    Under a limit, every case's gain is needed before any is routed. The inputs are still not kept.
    """
    rule, experts = policy.rule, policy.task.experts
    require(max_defer is None or 0 <= max_defer <= 1, "--max-defer is a share, from 0 to 1.")
    for name in capacity or {}:
        require(name in experts, f"There is no expert {name!r}. They are: {listed(experts)}.")
    judged = ((ids, policy.verdicts(inputs)) for ids, inputs in chunks if len(ids))
    if not capacity and (max_defer, rule.max_defer, rule.capacity) == (None, None, None):
        for ids, verdicts in judged:
            yield _columns(policy, ids, verdicts, rule.route(verdicts.gain))
        return
    if not (held := list(judged)):
        return
    gain = np.concatenate([verdicts.gain for _, verdicts in held])
    ceilings = rule.capacities(*gain.shape)
    if capacity:
        usual = [len(gain)] * len(experts) if ceilings is None else ceilings
        ceilings = np.array([capacity.get(n, most) for n, most in zip(experts, usual, strict=True)])
    if max_defer is not None:
        # A cap for one file makes no exception for a small one.
        rule = replace(rule, max_defer=max_defer, lone_threshold=float(gain.max()) + 1)
    assigned = rule.route(gain, ceilings)
    ends = np.cumsum([len(ids) for ids, _ in held])
    for (ids, verdicts), part in zip(held, np.split(assigned, ends[:-1]), strict=True):
        yield _columns(policy, ids, verdicts, part)


def _columns(
    policy: Policy, ids: np.ndarray, verdicts: Verdicts[np.ndarray], assigned: np.ndarray
) -> dict[str, np.ndarray]:
    considered = np.where(assigned == KEPT, verdicts.gain.argmax(axis=1), assigned)
    values = (
        ids,
        named(policy.task.classes, verdicts.prediction),
        (assigned != KEPT).astype(int),
        named(policy.task.experts, assigned),
        rounded(verdicts.model_confidence),
        rounded(verdicts.expert_confidence[np.arange(len(ids)), considered]),
    )
    return dict(zip(COLUMNS, values, strict=True))


def _row_numbers(start: int, count: int) -> np.ndarray:
    return np.arange(start + 1, start + count + 1)


def _array_of_cases(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is not an array of numbers. Write it with numpy.save.") from error
    require(
        array.shape[1:] == shape and array.dtype.kind in "biuf",
        f"{path} holds {array.dtype} in the shape {array.shape}, and this run takes numbers in the "
        f"shape (cases, {', '.join(map(str, shape))}).",
    )
    return array


def _raw(sheet: Sheet, id_column: str | None, shape: tuple[int, ...]) -> np.ndarray:
    """For built-in data, which has no column names: one column for each input value, in order."""
    names = [name for name in sheet.names if name != id_column]
    require(
        len(names) == math.prod(shape),
        f"This run takes {math.prod(shape)} number(s) for each case, and {sheet.source} has "
        f"{len(names)} column(s) besides an id. Give one column for each, or a .npy file.",
    )
    values = np.column_stack([sheet.numbers(name) for name in names])
    for row, column in np.argwhere(np.isnan(values))[:1]:
        raise sheet.fault(row, names[column], "needs a number")
    return values.reshape(-1, *shape).astype(np.float32)
