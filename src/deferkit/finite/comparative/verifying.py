"""Checks of witnesses, cell by cell from the definitions. They share no code with the searches."""

from collections.abc import Sequence

import numpy as np

from deferkit.finite.comparative.bounds import Witness
from deferkit.finite.comparative.pair import ClassPair
from deferkit.finite.hypotheses import UNDEFINED


def mixes(pair: ClassPair, witness: Witness, roles: Sequence[str]) -> bool:
    """Two labellings differ everywhere, and each class follows one on any subset, one off it."""
    off, on = np.array(witness.labellings)
    mixtures = np.where(_subsets(witness), on, off)
    follows = all(np.array_equal(_restricted(pair, witness, role), mixtures) for role in roles)
    return follows and UNDEFINED not in mixtures and all(on != off)


def mixes_benchmark_rows(pair: ClassPair, witness: Witness) -> bool:
    return _labellings_are_of(pair, witness, "benchmark") and mixes(pair, witness, ["source"])


def matches(pair: ClassPair, witness: Witness, role: str) -> bool:
    """For each subset, a hypothesis matches the labelling there and nowhere else."""
    (labelling,) = witness.labellings
    matched = _restricted(pair, witness, role) == labelling
    return UNDEFINED not in labelling and np.array_equal(matched, _subsets(witness))


def matches_source_row(pair: ClassPair, witness: Witness) -> bool:
    return _labellings_are_of(pair, witness, "source") and matches(pair, witness, "benchmark")


def is_star(pair: ClassPair, witness: Witness) -> bool:
    (source,) = _restricted(pair, witness, "source")
    return (
        len(source) >= 2
        and UNDEFINED not in source
        and _labellings_are_of(pair, witness, "source")
        and all((pair.benchmark.table[:, witness.points] != source).any(axis=1))
        and np.array_equal(_restricted(pair, witness, "benchmark") != source, np.eye(len(source)))
    )


def differs(pair: ClassPair, witness: Witness, role: str, *, joint: bool = False) -> bool:
    first, second = both = _restricted(pair, witness, role)
    return UNDEFINED not in (both if joint else first) and all(first != second)


def _labellings_are_of(pair: ClassPair, witness: Witness, role: str) -> bool:
    return np.array_equal(_restricted(pair, witness, role), witness.labellings)


def _subsets(witness: Witness) -> np.ndarray:
    size = len(witness.points)
    return np.arange(2**size)[:, None] >> np.arange(size) & 1


def _restricted(pair: ClassPair, witness: Witness, role: str) -> np.ndarray:
    """The labels that the witness's hypotheses give its points."""
    if role == "agreement":
        source, benchmark = (_restricted(pair, witness, each) for each in ("source", "benchmark"))
        return np.where(source == benchmark, source, UNDEFINED)
    return getattr(pair, role).table[np.ix_(witness.rows[role], witness.points)]
