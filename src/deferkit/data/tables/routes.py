"""The output of `deferkit predict`, joined by id to what the review of those cases gave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from deferkit.core.answers import NO_ANSWER
from deferkit.core.cases import KEPT, Cases
from deferkit.core.errors import require
from deferkit.core.task import Task
from deferkit.sheets.labels import Names, canonical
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
        # A table may cover a part of the routes, such as one week, but not only its reviews.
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

    def as_logged(
        self, cases: Cases, answers: np.ndarray, task: Task
    ) -> tuple[Cases, dict[str, Any]]:
        """The cases with their review probabilities, and the decisions that were really made."""
        require(
            self.listed.all(),
            f"{(~self.listed).sum():,} case(s), such as {cases.ids[self.listed.argmin()]!r}, are "
            "not in the routes. Repeat --routes for each file that predict wrote.",
        )
        predictions = [*map(Names(task.classes).find, self.prediction)]
        require(None not in predictions, "The routes predict other classes than this router has.")
        experts = np.array([Names(task.experts).find(name) or 0 for name in self.expert])
        is_answered = answers[np.arange(len(cases)), experts] != NO_ANSWER
        # Where nobody got to a deferred case, the model's answer stood.
        is_reached, reached = self.deferred & is_answered, None
        if (cases.labels < 0).any():
            probability, usable = self.sample(cases.labels >= 0)
            labels = np.where(usable, cases.labels, NO_ANSWER)
            cases = replace(cases, labels=labels, review_probability=probability)
            unreached = self.deferred & ~is_answered
            if unreached.any() and not usable[unreached].any() and probability[unreached].all():
                # The cases that were reached show how the model does on those that were not.
                reached = np.where(self.deferred, is_reached.sum() / self.deferred.sum(), 1)
                is_reached = self.deferred
        assigned = np.where(is_reached, experts, KEPT)
        return cases, {
            "assigned": assigned,
            "predictions": np.array(predictions),
            "reached": reached,
        }

    def uniform_sample(self, has_outcome: np.ndarray, lots: np.ndarray) -> np.ndarray:
        """The reviewed cases, thinned to the least probability of review: a simple random sample.

        It is empty if some routed cases had no chance of a review.
        """
        probability, usable = self.sample(has_outcome)
        return self.listed & usable & (lots * probability < probability[self.listed].min())

    def is_random(self, chosen: np.ndarray) -> bool:
        """Whether these deferred cases are like the other ones, which a ranked queue's are not."""
        from scipy.stats import mannwhitneyu

        sides = self.gain[self.deferred & chosen], self.gain[self.deferred & ~chosen]
        return not all(map(len, sides)) or not mannwhitneyu(*sides).pvalue < _FALSE_ALARM
