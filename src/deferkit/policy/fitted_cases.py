"""Recognising the cases that a policy was fitted to, so that no evaluation scores them."""

import base64
from pathlib import Path

import numpy as np

from deferkit.core.cases import Cases
from deferkit.core.errors import require
from deferkit.core.large_arrays import chunk_by_chunk
from deferkit.core.streams import case_uniforms, row_keys
from deferkit.policy.policy import Policy
from deferkit.policy.routing import named
from deferkit.sheets.reading import read_sheet
from deferkit.sheets.writing import write_csv

_FALSE_ALARM = 0.001
# Cases under the old ids are the old cases if they differ this much less often than others would.
_EDITED = 0.1


def note_fitted_cases(policy: Policy, *splits: Cases) -> None:
    """Store a digest of each case's inputs, and how often a new case has one of them by chance."""
    if not all(isinstance(cases.inputs, np.ndarray) for cases in splits):
        return
    digests = np.concatenate([_digests(policy, cases) for cases in splits])
    has_groups = all(cases.groups is not None for cases in splits)
    groups = np.concatenate([cases.groups for cases in splits]) if has_groups else None
    # Copies within one group are no coincidence.
    apart = digests if groups is None else np.unique([digests, groups], axis=1)[0]
    counts = np.unique(apart, return_counts=True)[1]
    twins = counts[counts > 1].sum()
    policy.metadata.fitted_cases = {
        "digests": base64.b64encode(np.sort(digests).astype("<i8").tobytes()).decode(),
        "chance": min(1.0, float(twins + 4 * np.sqrt(twins)) / len(apart)),  # an upper bound
    }


def write_fitted_ids(path: Path, policy: Policy, *splits: Cases) -> None:
    """Ids and labels stay in the run's folder, since a policy's file is handed on."""
    columns = (
        (cases.ids, named(policy.task.classes, cases.labels), _digests(policy, cases).tolist())
        for cases in splits
    )
    rows = (row for each in columns for row in zip(*each, strict=True))
    write_csv(path, ("id", "label", "digest"), rows)


def seen_by_id(path: Path, policy: Policy, cases: Cases, has_ids: bool) -> np.ndarray:
    """Ids may have been used again, so their inputs or their labels must bear them out."""
    if not path.is_file():
        return np.zeros(len(cases), bool)
    fitted = read_sheet(path)
    places = {case: row for row, case in enumerate(fitted.text("id"))}
    rows = np.array([places.get(case, -1) for case in cases.ids])
    labels = named(policy.task.classes, cases.labels)
    known, labelled = rows >= 0, (rows >= 0) & (labels != "")
    digests = _digests(policy, cases.take(known)).astype(str)
    return known & (
        _are_the_same(fitted.text("digest")[rows[known]], digests)
        or (has_ids and _are_the_same(fitted.text("label")[rows[labelled]], labels[labelled]))
    )


def seen_by_inputs(policy: Policy, cases: Cases, seen: np.ndarray | None = None) -> np.ndarray:
    """Those already `seen`, and those with a fitted case's inputs unless chance explains them."""
    from scipy.special import bdtrc

    seen = np.zeros(len(cases), bool) if seen is None else seen.copy()
    stored = policy.metadata.fitted_cases
    if not stored:
        _refuse_if_sampled(policy, cases)
        return seen
    fitted = np.frombuffer(base64.b64decode(stored["digests"]), "<i8")
    digests = _digests(policy, cases)
    copies = np.searchsorted(fitted, digests, "right") - np.searchsorted(fitted, digests)
    if not stored["chance"]:
        return seen | (copies > 0)
    # Each turn takes as many cases as were fitted to, so common inputs keep their true frequency.
    order = np.argsort(digests, kind="stable")
    rank = np.empty(len(cases), int)
    rank[order] = np.arange(len(cases)) - np.searchsorted(digests[order], digests[order])
    turn = 0
    while (found := (copies[~seen] > 0).sum()) and (
        bdtrc(found - 1, (~seen).sum(), stored["chance"]) < _FALSE_ALARM
    ):
        turn += 1
        seen |= rank < turn * copies
    return seen


def left_out(seen: np.ndarray) -> list[str]:
    """What to tell the user. It is refused if no case is left."""
    require(
        not seen.all(),
        "All of these cases were used to fit the router, so they cannot judge it. Give new ones.",
    )
    text = (
        f"{seen.sum():,} of the {len(seen):,} cases were used to fit the router, and are left out."
    )
    return [text] if seen.any() else []


def _digests(policy: Policy, cases: Cases) -> np.ndarray:
    # An embedding's last digits depend on its batch, and its signs do not.
    is_embedded = np.array(
        [feature.kind == "embedding" for feature in policy.table.features]
        if policy.table
        else bool(getattr(policy.preprocessor, "embedding", None))
    )

    def of_chunk(inputs: np.ndarray) -> list[np.ndarray]:
        return [_digest(row_keys(np.where(is_embedded, np.sign(inputs), inputs)), 48)]

    return chunk_by_chunk(of_chunk, cases.inputs)[0]


def _digest(keys: np.ndarray, bits: int) -> np.ndarray:
    return (case_uniforms(keys, 0, "rows") * 2**bits).astype(np.int64)


def _are_the_same(old: np.ndarray, new: np.ndarray) -> bool:
    """Whether the two agree nearly always, where unrelated cases would have differed."""
    codes = np.unique(np.append(old, new).astype(str), return_inverse=True)[1].reshape(2, -1)
    first, second = (np.bincount(each, minlength=codes.max(initial=0) + 1) for each in codes)
    by_chance = len(old) - first @ second / max(1, len(old))
    return bool(by_chance > -np.log(_FALSE_ALARM) and (old != new).sum() < _EDITED * by_chance)


def _refuse_if_sampled(policy: Policy, cases: Cases) -> None:
    """Up to 0.3.0, a policy kept the digests of only a sample, with their labels."""
    stored = policy.metadata.fitted_rows
    if not stored:
        return
    by_chance = 1 - (1 - stored["twins"]) ** (len(cases) / stored["cases"])
    digests = _digest(row_keys(cases.inputs) + cases.labels.astype(np.uint64), 40)
    require(
        np.isin(stored["keys"], digests).mean() <= 0.05 + min(3 * by_chance, (1 + by_chance) / 2),
        "Many of these cases were used to fit the router, and one from an earlier release cannot "
        "tell which. Leave them out, or fit it again.",
    )
