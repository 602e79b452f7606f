"""The output of `deferkit predict`, joined by id to what the review of those cases gave."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from deferkit.core.errors import require
from deferkit.sheets.labels import canonical
from deferkit.sheets.reading import read_sheet

# Deferred cases that nobody got to must look this unlike the others to count as not random.
_FALSE_ALARM = 0.001


@dataclass(frozen=True)
class Routes:
    """A row for each case of a log. One that is in no file of routes is not `listed`."""

    listed: np.ndarray
    deferred: np.ndarray
    audited: np.ndarray
    probability: np.ndarray  # of review, as it was planned
    gain: np.ndarray
    prediction: np.ndarray
    expert: np.ndarray

    @classmethod
    def read(cls, paths: Sequence[str | Path], ids: np.ndarray) -> Self:
        """Of a case that was routed twice, the later route counts."""
        parts = []
        for sheet in (read_sheet(Path(path), expected=["id", "defer"]) for path in paths):
            numbers = {
                name: sheet.numbers(name)
                if sheet.find(name) or name == "defer"
                else np.zeros(len(sheet))
                for name in ("defer", "audit", "review_probability", "gain")
            }
            for name in ("defer", "audit", "review_probability"):
                for row in np.flatnonzero(~((numbers[name] >= 0) & (numbers[name] <= 1)))[:1]:
                    raise sheet.fault(
                        row, name, "is not from 0 to 1. Give the file that predict wrote"
                    )
            parts.append([*map(sheet.text, ("id", "prediction", "expert")), *numbers.values()])
        routed, prediction, expert, defer, audit, probability, gain = map(
            np.concatenate, zip(*parts, strict=True)
        )
        places = {canonical(case): row for row, case in enumerate(routed)}
        rows = np.array([places.get(canonical(case), -1) for case in ids])
        listed = rows >= 0
        require(
            listed.any(),
            f"No id of the table is in {Path(paths[0]).name}. Give the routes that predict wrote "
            "for these cases, with the same column of ids.",
        )
        deferred, audited = (listed & (flags[rows] > 0) for flags in (defer, audit))
        planned = np.where(deferred | ~listed, 1.0, probability[rows])
        absent = len(places) - int(listed.sum())
        # A table may cover a part of the routes, such as one week, but not the reviewed cases
        # alone.
        reviewed = (defer + audit) > 0
        excess = abs(reviewed[rows[listed]].mean() - reviewed.mean())
        require(
            not absent or excess < 0.05 + 1 / np.sqrt(listed.sum()),
            f"{absent:,} routed case(s) are not in the table. Keep a row for every case, with a "
            "blank outcome where it is not known, or the results would describe only the others.",
        )
        return cls(listed, deferred, audited, planned, gain[rows], prediction[rows], expert[rows])

    def sample(self, has_outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each case's probability of a usable outcome, and which outcomes are usable.

        An outcome that came of itself for a kept case, as by a complaint, is no random sample.
        """
        probability, usable = np.zeros(len(has_outcome)), has_outcome.copy()
        strata = np.where(self.deferred, -1, np.where(self.listed, self.probability, -2))
        for own in (strata == stratum for stratum in np.unique(strata)):
            if has_outcome[own].all():
                probability[own] = 1
            elif self.audited[own].any():
                usable[own] &= self.audited[own]
                probability[own] = usable[own].mean()
            elif self.deferred[own].all() and self.is_random(has_outcome):
                probability[own] = has_outcome[own].mean()
        return probability, usable

    def is_random(self, chosen: np.ndarray) -> bool:
        """Whether these deferred cases are like the other deferred ones, as a ranked queue's are
        not.
        """
        from scipy.stats import mannwhitneyu

        sides = self.gain[self.deferred & chosen], self.gain[self.deferred & ~chosen]
        return not all(map(len, sides)) or not mannwhitneyu(*sides).pvalue < _FALSE_ALARM
