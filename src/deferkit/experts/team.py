"""Several experts."""

from dataclasses import dataclass

import numpy as np

from deferkit.core.cases import Cases, Dataset
from deferkit.core.errors import require
from deferkit.core.hashing import digest
from deferkit.core.streams import stream_seed
from deferkit.experts.base import Expert
from deferkit.experts.simulated import ClassSubsetExpert


@dataclass(frozen=True, kw_only=True)
class Team(Expert):
    """Several experts: the given members, or else simulated specialists.

    Args:
        size: The number of specialists.
        k: How many classes each of them knows. No two know the same one.
        members: Any experts, in place of the specialists.
    """

    size: int = 3
    k: int = 3
    members: tuple[Expert, ...] = ()

    def __post_init__(self) -> None:
        require(self.size >= 1, "expert.size must be 1 or more.")

    def names(self, dataset: Dataset) -> tuple[str, ...]:
        count = sum(len(member.names(dataset)) for member in self._everyone())
        return tuple(f"expert-{number}" for number in range(1, count + 1))

    def answers(self, dataset: Dataset, split: str, seed: int) -> np.ndarray:
        # The first member keeps the run's seed, so a team of one answers as that expert alone.
        columns = [
            member.answers(dataset, split, stream_seed(seed, "member", index) if index else seed)
            for index, member in enumerate(self._everyone())
        ]
        return np.concatenate(columns, axis=1)

    def fingerprint(self) -> str:
        return digest([member.fingerprint() for member in self._everyone()])

    def covers(self, cases: Cases) -> np.ndarray:
        return np.all([member.covers(cases) for member in self._everyone()], axis=0)

    def _everyone(self) -> tuple[Expert, ...]:
        return self.members or tuple(
            ClassSubsetExpert(k=self.k, first=index * self.k) for index in range(self.size)
        )
