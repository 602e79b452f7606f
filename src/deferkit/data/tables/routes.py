"""The output of `deferkit predict`, joined by id to what the review of those cases gave."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from deferkit.core.answers import NO_ANSWER
from deferkit.core.cases import KEPT, Cases
from deferkit.core.errors import UserError, require
from deferkit.core.task import Task
from deferkit.data.tables.entries import Entries
from deferkit.sheets.labels import Names
from deferkit.sheets.reading import read_sheet
from deferkit.sheets.sheet import Sheet

# Deferred cases that nobody got to must look this unlike the others to count as not random.
_FALSE_ALARM = 0.001
# Routes are of other cases if they clash with the log this often, where chance would give 1.
_UNRELATED, _FEWEST_CLASHES = 0.75, 10
_ROUNDING = 1e-4

# A router's predicted class, by name, and its confidence, for each case of a log.
Outputs = tuple[np.ndarray, np.ndarray]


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
    def read(
        cls, paths: Sequence[str | Path], log: Entries, outputs: Outputs | None = None
    ) -> Self:
        """The log's answers, and any router's `outputs` for it, must bear the join out.

        Of a case that was routed twice with the same outputs, the later route counts.
        """
        sheets = [read_sheet(Path(path), expected=["id", "defer"]) for path in paths]
        routed, prediction, expert, defer, audit, probability, gain, confidence = map(
            np.concatenate, zip(*map(_columns, sheets), strict=True)
        )
        find = Names(routed.tolist()).find
        rows = np.array([-1 if (row := find(case)) is None else row for case in log.ids])
        latest = np.array([*map(find, routed)], int)
        differs = (prediction != prediction[latest]) | (
            abs(confidence - confidence[latest]) > _ROUNDING
        )
        for case in routed[differs & np.isin(latest, rows)][:1]:
            raise UserError(
                f"The routes have the id {case!r} twice, with different outputs. Give each case an "
                "id of its own, or keep only the routes that were followed for this table."
            )
        listed = rows >= 0
        require(
            listed.any(),
            f"No id of the table is in {Path(paths[0]).name}. Give the routes that predict wrote "
            "for these cases, with the same column of ids.",
        )
        deferred, audited = (listed & (flags[rows] > 0) for flags in (defer, audit))
        planned = np.where(deferred | ~listed, 1.0, probability[rows])
        absent = len(set(routed)) - int(listed.sum())
        # A table may cover a part of the routes, such as one week, but not only its reviews.
        reviewed = (defer + audit) > 0
        excess = abs(reviewed[rows[listed]].mean() - reviewed.mean())
        require(
            not absent or excess < 0.05 + 1 / np.sqrt(listed.sum()),
            f"{absent:,} routed case(s) are not in the table. Keep a row for every case, with a "
            "blank outcome where it is not known, or the results would describe only the others.",
        )
        files = np.repeat(np.arange(len(sheets)), [*map(len, sheets)])[rows]
        has_ids, answered = bool(log.id_columns), log.is_answered
        for file, sheet in enumerate(sheets):
            own = listed & (files == file)
            mine = outputs and (outputs[0][own], outputs[1][own])
            theirs = prediction[rows[own]], confidence[rows[own]]
            # An audit goes by the id alone, so it would agree under ids that were used again.
            own &= ~audited
            _check_join(sheet.source, has_ids, answered[own], deferred[own], mine, theirs)
        return cls(listed, deferred, audited, planned, gain[rows], prediction[rows], expert[rows])

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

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


def _columns(sheet: Sheet) -> list[np.ndarray]:
    numbers = {
        name: sheet.numbers(name) if sheet.find(name) or name == "defer" else np.zeros(len(sheet))
        for name in ("defer", "audit", "review_probability", "gain", "model_confidence")
    }
    for name in ("defer", "audit", "review_probability"):
        is_valid = (numbers[name] >= 0) & (numbers[name] <= 1)
        sheet.refuse(~is_valid, name, "is not from 0 to 1. Give the file that predict wrote")
    return [*map(sheet.text, ("id", "prediction", "expert")), *numbers.values()]


def _check_join(
    source: str,
    has_ids: bool,
    answered: np.ndarray,
    sent: np.ndarray,
    own: Outputs | None,
    routed: Outputs,
) -> None:
    """Row numbers join only if they are proved right, and ids unless they are shown to be wrong."""
    if own and (own[0] == routed[0]).all() and np.allclose(own[1], routed[1], atol=_ROUNDING):
        return
    count, kept, answers = max(1, len(sent)), (~sent).sum(), answered.sum()
    # Answers to cases that nobody was sent, beyond those that there must be.
    least = max(0, answers + kept - count)
    clashes = [((answered & ~sent).sum() - least, answers * kept / count - least)]
    require(
        has_ids or ((answered == sent).all() and clashes[0][1] >= _FEWEST_CLASHES),
        f"The table has no ids, and its rows cannot be shown to be those of {source} in the same "
        "order. Give the cases a column of ids, both for predict and here.",
    )
    if own:
        alike = sum((own[0] == name).sum() * (routed[0] == name).sum() for name in {*own[0]})
        cases = len(own[0])
        clashes.append(((own[0] != routed[0]).sum(), cases - alike / cases))
    require(
        all(chance < _FEWEST_CLASHES or found < _UNRELATED * chance for found, chance in clashes),
        f"{source} has ids of the table, but its routes are unrelated to those cases. The ids "
        "seem to be used again for other cases: give the routes that were followed for these.",
    )
