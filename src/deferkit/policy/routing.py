"""Routing new cases with a stored policy."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from deferkit.core.cases import KEPT, NO_ANSWER, Cases
from deferkit.core.errors import UserError, log, require
from deferkit.deferral.rule import RouterOutput, places
from deferkit.policy.drift import DriftMonitor
from deferkit.policy.policy import Policy
from deferkit.preprocessing.tables.answer_columns import read_answers
from deferkit.preprocessing.tables.column_encoders import Feature
from deferkit.sheets.ids import ids_in
from deferkit.sheets.labels import ABSTENTIONS
from deferkit.sheets.reading import stream_sheet
from deferkit.sheets.sheet import Sheet, listed

COLUMNS = (
    "id",
    "prediction",
    "defer",
    "expert",
    "model_confidence",
    "expert_confidence",
    "gain",
    "threshold",
)
AUDIT_COLUMNS = ("audit", "review_probability")
DECISION = "decision"
_VALUES_IN_A_CHUNK = 1 << 24
_MOST_ROWS_IN_A_CHUNK = 50_000
OUT_OF_REACH, _JITTER = 1e30, 1e-5
# A cap that loses more than this part of itself to rounding draws a warning.
_ROUNDING = 0.1
_BOUNDED = (
    "This router keeps a bound on its errors or its agreement, which a cap could break. Leave out "
    "the cap, or fit a router with --max-defer in place of --max-error or --agreement."
)

# Cases, and perhaps their (N, 1) or (N, E) answers.
Chunk = tuple[Cases, np.ndarray | None]


def named(names: Sequence[str], positions: np.ndarray) -> np.ndarray:
    """The name at each position, and an empty text for `NO_ANSWER` or `KEPT`."""
    assert NO_ANSWER == KEPT == -1
    return np.array([*names, ""], dtype=object)[positions]


def rounded(confidences: np.ndarray) -> np.ndarray:
    return confidences.astype(float).round(6)


def table_features(policy: Policy) -> tuple[Feature, ...]:
    """What each input means, if the policy was trained on a table."""
    logits = [Feature("model", "probability", name) for name in policy.task.classes]
    return (*(policy.table.features if policy.table else ()), *(logits if policy.estimator else ()))


def read_chunks(
    policy: Policy,
    path: Path,
    answers: Sequence[str] = (),
    monitor: DriftMonitor | None = None,
    encoding: str | None = None,
) -> Iterator[Chunk]:
    """A table's rows as cases, a chunk at a time. A `.npy` file holds the inputs themselves.

    `answers` are columns of answers: one for whoever got the case, or one for each expert.
    """
    shape = policy.task.input_shape
    size = min(_MOST_ROWS_IN_A_CHUNK, max(1, _VALUES_IN_A_CHUNK // math.prod(shape)))
    if path.suffix.lower() == ".npy":
        require(not answers, f"{path} has no columns. To give answers, use a table.")
        array = _array_of_cases(path, shape)
        for start in range(0, len(array), size):
            inputs = array[start : start + size]
            require(np.isfinite(inputs).all(), f"{path} holds NaN or infinite values. Remove them.")
            ids = _row_numbers(start, len(inputs))
            yield Cases.unlabelled(inputs.astype(np.float32), ids), None
        return
    preprocessor, estimator = policy.preprocessor, policy.estimator
    columns = estimator.types if estimator else preprocessor.columns if preprocessor else ()
    start, expected = 0, [*columns, *answers]
    for sheet in stream_sheet(path, expected=expected, rows=size, encoding=encoding):
        wanted = policy.metadata.joint_id or [(preprocessor and preprocessor.id_column) or "id"]
        has_ids = all(map(sheet.find, wanted))
        ids = ids_in(sheet, wanted) if has_ids else _row_numbers(start, len(sheet))
        start += len(sheet)
        found = [*map(sheet.require, answers)]
        cases = cases_in(policy, sheet, ids, [*map(sheet.find, wanted), *found])
        if monitor is not None:
            monitor.see_rows(sheet)
        words = ABSTENTIONS if policy.metadata.abstentions is None else policy.metadata.abstentions
        said = [read_answers(sheet, name, policy.task.classes, words) for name in found]
        yield cases, np.column_stack(said) if said else None


def with_limits(
    policy: Policy,
    max_defer: float | None,
    capacity: Any = None,
    defer_rate: float | None = None,
) -> Policy:
    """The policy and its baseline under other limits than those that it was fitted with."""
    require(
        policy.rule.least_confidence is None or (max_defer, capacity, defer_rate) == (None,) * 3,
        _BOUNDED,
    )
    capacity = None if capacity is None else tuple(np.ravel(capacity).tolist())
    rule = replace(policy.rule, capacity=capacity)
    rule.check(policy.task)
    # Earlier releases stored no gains, so their lone cases are then kept.
    gains = np.array(policy.metadata.gains or [OUT_OF_REACH])[:, None]
    rule = replace(rule.capped(max_defer, gains, len(policy.task.classes)), rate_threshold=None)
    if defer_rate is not None:
        require(
            0 <= defer_rate <= 1, f"defer_rate is a fraction, from 0 to 1, but it is {defer_rate}."
        )
        require(
            max_defer is None or defer_rate <= max_defer,
            f"defer_rate is above the router's cap of {max_defer}. Lower it, or raise max_defer.",
        )
        require(
            policy.metadata.gains,
            "This router holds no validation gains to set defer_rate by. Fit it again.",
        )
        # Equal gains are told apart by a draw for each case, so that any rate can be met.
        jitter = _JITTER * max(1.0, abs(float(np.quantile(gains, 1 - defer_rate))))
        bar = float(np.quantile(gains - jitter * np.linspace(0, 1, 101), 1 - defer_rate))
        bar = {0: OUT_OF_REACH, 1: 2 * float(gains.min().clip(max=-1))}.get(defer_rate, bar)  # type: ignore[call-overload]
        tied = float(gains[gains >= bar].min(initial=OUT_OF_REACH))
        rule = replace(rule, jitter=jitter, rate_threshold=bar, tied_gain=tied)
    limited = policy.with_rule(rule)
    limited.metadata.defer_rate = defer_rate
    limited.baseline = policy.baseline and with_limits(policy.baseline, max_defer, capacity)
    return limited


class _Judged(NamedTuple):
    ids: np.ndarray
    output: RouterOutput[np.ndarray]
    draws: np.ndarray | None  # for the audit
    decided: np.ndarray | None  # (N, E)


def routed(
    policy: Policy,
    chunks: Iterable[Chunk],
    max_defer: float | None = None,
    capacity: Mapping[str, int] | None = None,
    monitor: DriftMonitor | None = None,
    audit: float | None = None,
) -> Iterator[dict[str, np.ndarray]]:
    """The columns of `COLUMNS`, chunk by chunk. The two limits replace the policy's own.

    `audit` is the fraction of the kept cases to review as well, and adds the `AUDIT_COLUMNS`.
    Chunks that hold answers get a `decision` too. Under a limit, every case's gain is needed
    before any is routed. The inputs are still not kept.
    """
    rule, experts = policy.rule, policy.task.experts
    require(max_defer is None or 0 <= max_defer <= 1, "--max-defer is a fraction, from 0 to 1.")
    require(
        audit is None or 0 <= audit <= 1, f"audit is a fraction, from 0 to 1, but it is {audit}."
    )
    for name in capacity or {}:
        require(name in experts, f"There is no expert {name!r}. They are: {listed(experts)}.")
    require(rule.least_confidence is None or (max_defer is None and not capacity), _BOUNDED)
    judged = (_judged(policy, *chunk, monitor, audit) for chunk in chunks if len(chunk[0]))
    bar = rule.rate_threshold or 0.0
    if not capacity and (max_defer, rule.max_defer, rule.capacity) == (None, None, None):
        for part in judged:
            yield _columns(policy, part, rule.route(part.output.gain), bar, audit)
        return
    if not (held := list(judged)):
        return
    gain = np.concatenate([part.output.gain for part in held])
    ceilings = rule.capacities(*gain.shape)
    if capacity:
        usual = [len(gain)] * len(experts) if ceilings is None else ceilings
        ceilings = np.array([capacity.get(n, most) for n, most in zip(experts, usual, strict=True)])
    if max_defer is not None:
        # A cap for one file makes no exception for a small one.
        rule = replace(rule, max_defer=max_defer, lone_threshold=float(gain.max()) + 1)
    assigned = rule.route(gain, ceilings)
    best = gain.max(axis=1).astype(float)
    threshold = float(best[assigned == KEPT].max(initial=bar))
    rate = places(max_defer or 0, len(gain)) / len(gain)
    if max_defer and threshold > bar and rate < (1 - _ROUNDING) * max_defer:
        log.warning(
            f"A cap of {max_defer:.1%} on {len(gain)} case(s) allows only {rate:.1%}. To meet a "
            "rate on average in small batches, use --defer-rate."
        )
    ends = np.cumsum([len(part.ids) for part in held])
    for part, own in zip(held, np.split(assigned, ends[:-1]), strict=True):
        yield _columns(policy, part, own, threshold, audit)


def _judged(
    policy: Policy,
    cases: Cases,
    answers: np.ndarray | None,
    monitor: DriftMonitor | None,
    audit: float | None,
) -> _Judged:
    output = policy.predict(cases)
    if monitor is not None:
        monitor.see_gains(output.gain)
    draws = None
    if audit is not None:
        # A fixed draw would audit all or none of the cases that nothing tells apart.
        is_fixed = cases.has_ids or policy.metadata.cases_differ
        draws = cases.draws("audit") if is_fixed else np.random.default_rng().random(len(cases))
    if answers is not None:
        experts = policy.task.experts
        require(
            answers.shape[1] in (1, len(experts)),
            f"Give one column of answers, or one for each of these in order: {listed(experts)}.",
        )
        answers = policy.decided(cases, np.broadcast_to(answers, output.gain.shape))
    return _Judged(cases.ids, output, draws, answers)


def _columns(
    policy: Policy, judged: _Judged, assigned: np.ndarray, threshold: float, audit: float | None
) -> dict[str, np.ndarray]:
    ids, output, draws, decided = judged
    rows = np.arange(len(ids))
    considered = np.where(assigned == KEPT, output.gain.argmax(axis=1), assigned)
    values = (
        ids,
        named(policy.task.classes, output.prediction),
        (assigned != KEPT).astype(int),
        named(policy.task.experts, assigned),
        rounded(output.model_confidence),
        rounded(output.expert_confidence[rows, considered]),
        output.gain[rows, considered].astype(float),
        np.full(len(ids), threshold),
    )
    columns = dict(zip(COLUMNS, values, strict=True))
    if draws is not None and audit is not None:
        columns["audit"] = ((assigned == KEPT) & (draws < audit)).astype(int)
        columns["review_probability"] = np.where(assigned == KEPT, audit, 1.0)
    if decided is not None:
        # Whoever got the case, or else the most useful of those who answered, or else the model.
        stand_in = np.where(decided >= 0, output.gain, -np.inf).argmax(axis=1)
        final = decided[rows, np.where(decided[rows, considered] >= 0, considered, stand_in)]
        final = np.where(final < 0, output.prediction, final)
        columns[DECISION] = named(policy.task.classes, final)
    return columns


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


def cases_in(policy: Policy, sheet: Sheet, ids: np.ndarray, others: list[Any]) -> Cases:
    """Built-in data has no column names, so each column but the `others` is one input value."""
    if policy.preprocessor or policy.estimator:
        return policy.read(sheet, ids)
    shape = policy.task.input_shape
    names = [name for name in sheet.names if name not in others]
    require(
        len(names) == math.prod(shape),
        f"This run takes {math.prod(shape)} number(s) for each case, and {sheet.source} has "
        f"{len(names)} column(s) besides an id. Give one column for each, or a .npy file.",
    )
    values = np.column_stack([sheet.numbers(name) for name in names])
    for row, column in np.argwhere(np.isnan(values))[:1]:
        raise sheet.fault(row, names[column], "needs a number")
    return Cases.unlabelled(values.reshape(-1, *shape).astype(np.float32), ids)
