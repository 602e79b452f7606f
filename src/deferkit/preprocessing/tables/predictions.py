"""A model that gives only its answer, and perhaps a score, as the last features of each case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from deferkit.core.task import LEAD
from deferkit.preprocessing.tables.column_encoders import (
    LARGEST_FEATURE,
    ColumnEncoder,
    Feature,
    places_among,
)
from deferkit.preprocessing.tables.probabilities import SMALLEST
from deferkit.preprocessing.tables.sentinels import GAP, are_far_out
from deferkit.sheets.sheet import Sheet, listed

# Among smaller scores, a number of this size is a sentinel even if training had none.
_LEAST_SENTINEL = 99.0
# With fewer values than this, -1 may be a step of the scale.
_FEWEST_SCORES = 6


@dataclass(frozen=True)
class PredictionEncoder(ColumnEncoder):
    """The probability that the answer is right is a logistic curve in the score, fitted to the
    labels.

    A score that stayed within 0 to 1 in training `is_share`, and counts by its logit. One that is
    not strictly within `bounds` is a sentinel, and has a logit of its own. The other classes share
    the rest evenly. Where the model gave no class, `commonest` leads by only `guess_lead`.
    """

    column: str
    score: str | None
    classes: list[str]
    abstentions: list[str]
    commonest: int = 0
    is_share: bool = False
    centre: float = 0.0
    slope: float = 0.0
    intercept: float = 0.0
    bounds: Sequence[float] = (-2 * LARGEST_FEATURE, 2 * LARGEST_FEATURE)
    sentinel_logit: float = -LARGEST_FEATURE
    guess_lead: float = LEAD

    def fitted(self, train: Sheet, labels: np.ndarray) -> Self:
        from sklearn.linear_model import LogisticRegression

        reader, known = self._bounded(train)
        reader = replace(reader, is_share=bool(((known >= 0) & (known <= 1)).all()))
        answers, (scores, is_sentinel) = reader.answers(train), reader._scores(train)
        centre, scale = (np.nanmean(scores), np.nanstd(scores) or 1.0) if len(known) else (0, 1)
        is_right, scored = answers == labels, (answers >= 0) & ~is_sentinel
        # One pseudo-count of each kind lets a model that is always right be fitted.
        curve = LogisticRegression().fit(
            np.append(np.nan_to_num((scores - centre) / scale)[scored], [0, 0])[:, None],
            np.append(is_right[scored], [0, 1]),
        )
        # A sentinel may stand for a very low score or for none. Unseen, it is as good as a guess.
        wrong, right = np.bincount(is_right[(answers >= 0) & is_sentinel], minlength=2)
        return replace(
            reader,
            commonest=int(np.bincount(labels).argmax()),
            centre=float(centre),
            slope=float(curve.coef_[0, 0] / scale),
            intercept=float(curve.intercept_[0]),
            sentinel_logit=float(np.log((right + 1) / (wrong + len(self.classes) - 1))),
        )

    def assumed(self, sheet: Sheet) -> Self:
        """No answer may shape what it certifies, so a higher score simply means a surer model."""
        reader, scores = self._bounded(sheet)
        if len(scores) and 1 / len(self.classes) <= scores.min() <= scores.max() <= 1:
            return replace(reader, is_share=True, slope=1.0)
        centre, spread = (float(scores.mean()), float(scores.std())) if len(scores) else (0.0, 0.0)
        return replace(reader, centre=centre, slope=0.5 / (spread or 1), intercept=2.0)

    def columns(self) -> list[str]:
        return [self.column, *filter(None, [self.score])]

    def features(self) -> list[Feature]:
        return [Feature(self.column, "probability", name) for name in self.classes]

    def write(self, sheet: Sheet, out: np.ndarray) -> None:
        answers, count = self.answers(sheet), len(self.classes)
        scores, is_sentinel = self._scores(sheet)
        logits = self.intercept + self.slope * np.nan_to_num(scores - self.centre)
        right = (1 + np.tanh(np.where(is_sentinel, self.sentinel_logit, logits) / 2)) / 2
        right = right.clip((1 + LEAD) / count, 1 - SMALLEST)
        right[answers < 0] = (1 + self.guess_lead) / count
        out[:] = np.log((1 - right) / (count - 1))[:, None]
        out[np.arange(len(out)), np.where(answers < 0, self.commonest, answers)] = np.log(right)

    def answers(self, sheet: Sheet) -> np.ndarray:
        """Class positions, and -1 where the model gave none or said something else."""
        return places_among(self.classes, sheet, self.column)

    def _bounded(self, sheet: Sheet) -> tuple[Self, np.ndarray]:
        """With the bounds that these rows show, and their real scores."""
        odd = places_among([*self.classes, "", *self.abstentions], sheet, self.column) < 0
        problem = (
            f"is none of the classes ({listed(self.classes)}), nor are most of that column's "
            "cells. Write the model's answers as the labels are written"
        )
        sheet.refuse(odd & (odd.sum() > (self.answers(sheet) >= 0).sum()), self.column, problem)
        values = self._numbers(sheet)
        values = values[~np.isnan(values)]
        is_far = are_far_out(values)
        real = values[~is_far]
        reach = max(GAP * np.abs(real).max(initial=0), _LEAST_SENTINEL)
        reach = float(np.abs(values[is_far] / 2).min(initial=reach))
        bounds, others = [-reach, reach], np.unique(real[real != -1])
        if len(others) >= _FEWEST_SCORES and others[0] >= 0:
            bounds[0], real = -1.0, real[real != -1]
        return replace(self, bounds=bounds, guess_lead=LEAD / 10), real

    def _numbers(self, sheet: Sheet) -> np.ndarray:
        if self.score is None:
            return np.full(len(sheet), np.nan)
        return sheet.numbers(self.score, LARGEST_FEATURE)

    def _scores(self, sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
        """NaN for a blank or a sentinel, and where the sentinels are."""
        values = self._numbers(sheet)
        is_sentinel = (values <= self.bounds[0]) | (values >= self.bounds[1])
        values[is_sentinel] = np.nan
        if not self.is_share:
            return values, is_sentinel
        problem = "is outside 0 to 1, where every training score was. Give it on that scale"
        sheet.refuse(np.abs(values - 0.5) > 0.5 + SMALLEST, str(self.score), problem)
        fractions = values.clip(SMALLEST, 1 - SMALLEST)
        return np.log(fractions / (1 - fractions)), is_sentinel
