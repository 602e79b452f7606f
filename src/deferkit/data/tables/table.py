"""`data=table`: a file with a row for each case and a column for each thing known about it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from deferkit.core.errors import log, require
from deferkit.core.verdict import Doubt, Misread
from deferkit.data.tables import targets
from deferkit.data.tables.answer_metadata import named_for_review
from deferkit.data.tables.entries import Entries
from deferkit.data.tables.giveaways import giveaways, grading_columns, leaking_columns
from deferkit.data.tables.table_file import Columns, as_names
from deferkit.data.tables.table_source import Inputs, Show, TableSource
from deferkit.preprocessing.tables.column_encoders import (
    CategoryEncoder,
    NumberEncoder,
    WeightEncoder,
)
from deferkit.preprocessing.tables.kinds import ColumnKind, judge
from deferkit.preprocessing.tables.predictions import PredictionEncoder
from deferkit.preprocessing.tables.preprocessor import MAX_WORDS, TablePreprocessor
from deferkit.preprocessing.tables.probabilities import ProbabilityEncoder, classes_without_cases
from deferkit.preprocessing.tables.profile import profile_of
from deferkit.preprocessing.tables.text_encoders import EmbeddingEncoder, WordEncoder
from deferkit.sheets.labels import sorted_names
from deferkit.sheets.sheet import Sheet, listed

if TYPE_CHECKING:
    import pandas as pd

_KINDS: dict[str, ColumnKind] = {
    "numeric": "number",
    "dates": "date",
    "categorical": "category",
    "text": "text",
}
_COLUMNS_LISTED = 60
_OF_THE_REVIEW = (
    "These columns are left out, since they seem to be filled in during review: {}. To use one "
    "that new cases have, list it in data.numeric, data.dates, data.categorical or data.text."
)
_A_GRADE = (
    "The column {!r} says whether the expert was right, so it may have been filled in after the "
    "review. If new cases will not have it, add it to data.ignore. If they will, list it in "
    "data.categorical."
)
_HIDDEN = (
    "The expert does not see these columns unless data.show names them: {}. They are still inputs, "
    "so add any that new cases will not have to data.ignore."
)
_NO_LABEL = (
    "No case has a label. To take the expert's answers as the truth, leave out data.label and set "
    "agreement=0.95."
)
_LABEL_IS_AN_OUTCOME = (
    "If {!r} says whether a model was right, these results are wrong: they count a correct guess "
    "that the model fails as a success. Name it with data.model_correct in place of data.label."
)
_Given = ProbabilityEncoder | PredictionEncoder


@dataclass(frozen=True, kw_only=True)
class Table(TableSource):
    r"""A file with a row for each case. Every column without another job is a feature.

    Args:
        ignore: Columns to leave out.
        show: The columns that an expert sees. By default the inputs that give no answer away.
        probabilities: The columns that hold an existing classifier's probability of each class.
        prediction: In their place, the column of an existing model's answers.
        confidence: That model's score for its answer, on any scale.
        weight: The column of each case's sample weight, which multiply the cost of its decision.
        numeric: Columns to read as numbers, whatever they are judged to hold.
        dates: The same for dates.
        categorical: The same for categories.
        text: The same for free text.
        max_words: The most words that are kept as features of a text column.
        classes: With `agreement`, the answers that can be given. By default they are found in the
            model's columns and the expert's answers.
        model_correct: In place of `label`, the column that says whether the model was right.

    Example:
        >>> from pathlib import Path
        >>> rows = [f"{n},{'ab'[n % 2]},{'ab '[n % 3]}" for n in range(30)]
        >>> _ = Path("claims.csv").write_text("\n".join(["amount,kind,reviewer", *rows]))
        >>> dataset = Table(path="claims.csv", label="kind", expert="reviewer").load(seed=0)
        >>> dataset.classes, dataset.recorded_experts, len(dataset.train)
        (('a', 'b'), ('reviewer',), 18)
    """

    ignore: Columns = None
    show: Columns = None
    probabilities: Columns = None
    prediction: str | None = None
    confidence: str | None = None
    weight: str | None = None
    numeric: Columns = None
    dates: Columns = None
    categorical: Columns = None
    text: Columns = None
    max_words: int = MAX_WORDS
    classes: Columns = None
    model_correct: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            type(self) is not Table or not (self.classes or self.model_correct),
            "data.classes and data.model_correct are for a table without labels. Leave them out.",
        )
        require(self.max_words >= 1, "data.max_words must be 1 or more.")
        require(
            not (self.probabilities and self.prediction),
            "Give data.probabilities or data.prediction, not both.",
        )
        require(
            self.prediction or not self.confidence,
            "data.confidence is the score of a model's answer. Name that with data.prediction.",
        )

    def roles(self) -> dict[str, Sequence[str]]:
        keys = ("ignore", "probabilities", "prediction", "confidence", "weight", *_KINDS)
        return {**super().roles(), **{key: as_names(getattr(self, key)) for key in keys}}

    def frame(self, shown: Sequence[str]) -> "pd.DataFrame":
        """These columns of the cases, by id, with numbers as numbers."""
        import pandas as pd

        sheet, roles, columns = self.read(), self.roles(), {}
        ids = self.id_columns(sheet)
        texts = {*ids, *map(sheet.require, (*roles["categorical"], *roles["text"]))}
        for name in [*ids, *shown] if len(ids) == 1 else shown:
            if name not in texts and judge(sheet, name) == "number":
                numbers = sheet.numbers(name)
                columns[name] = numbers if np.any(numbers % 1) else numbers.astype(np.int64)
            else:
                columns[name] = sheet.text(name)
        frame = pd.DataFrame(columns, targets.read_case_ids(sheet, ids, may_repeat=True))
        return frame[~frame.index.duplicated()]

    def inputs(self, entries: Entries) -> Inputs:
        sheet, labels = entries.sheet, entries.labels[entries.train]
        roles = {key: list(map(sheet.require, names)) for key, names in self.roles().items()}
        kinds = {name: kind for key, kind in _KINDS.items() for name in roles[key]}
        # The parts of a joint id are inputs too, but a column called `id` never is.
        roles["id"] = [*as_names(entries.id_column), *as_names(self.id and sheet.find("id"))]
        taken = {name for names in roles.values() for name in names}
        free = [name for name in sheet.names if name not in taken]
        late = [*entries.of_answers, *named_for_review(sheet.names, free, self.answer_columns)]
        taken |= {*late}
        given = self._given(entries)
        weight = WeightEncoder.of(sheet, roles["weight"][0], entries.train) if self.weight else None
        preprocessor = TablePreprocessor.fit(
            sheet,
            [name for name in sheet.names if name in kinds or name not in taken],
            entries.train,
            kinds=kinds,
            id_column=entries.id_column,
            encoder=self.encoder,
            probabilities=given,
            max_words=self.max_words,
            weight=weight,
            # A longer prompt is often a harder one.
            with_lengths=self.reference == "outcome",
        )
        values = preprocessor.transform(sheet, entries.order)
        profile = profile_of(preprocessor.codings, sheet, *entries.splits[:2])
        preprocessor, train = replace(preprocessor, profile=profile), values[: len(labels)]
        leaks = leaking_columns(preprocessor, train, labels) if self.label else {}
        show = self._show(entries, preprocessor, leaks)
        warnings = [_leak_warning(name, rate, given) for name, rate in leaks.items()]
        warnings += [_OF_THE_REVIEW.format(listed([*dict.fromkeys(late)]))] if late else []
        if self.label:
            used = [e.column for e in preprocessor.codings if e.column in free]
            grades = grading_columns(sheet, used, entries.answers, entries.labels)
            warnings += [Doubt(_A_GRADE.format(name)) for name in grades]
        if self.label and isinstance(given, ProbabilityEncoder):
            warnings += _worse_than_chance(train[:, preprocessor.spans[-1]], labels, given)
        is_outcome = re.search(r"(?i)correct|(?<![a-z])right", self.label or "")
        if is_outcome and self.correct and len(entries.classes) == 2 and not self.model_correct:
            warnings.append(Doubt(_LABEL_IS_AN_OUTCOME.format(self.label)))
        notes = _notes(preprocessor, roles["ignore"])
        if isinstance(given, PredictionEncoder) and (silent := np.sum(given.answers(sheet) < 0)):
            notes.append(f"deferred, since the model gave no class: {silent:,} case(s)")
        weights = preprocessor.weights(sheet)
        weights = None if weights is None else weights[entries.order]
        details = {
            "given_logits": given is not None,
            "answer_only": bool(self.prediction),
            "stakes": None if weight is None else (0, weight.centre, weight.scale),
        }
        return Inputs(values, preprocessor, show, notes, warnings, weights, details)

    def _classes(self, sheet: Sheet) -> tuple[str, ...]:
        return as_names(self.classes) or super()._classes(sheet)

    def _completed(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        require(classes, _NO_LABEL)
        further = classes_without_cases(as_names(self.probabilities), classes)
        return sorted_names([*classes, *further]) if further else classes

    def _show(self, entries: Entries, fitted: TablePreprocessor, leaks: dict[str, float]) -> Show:
        """The cells that any expert sees. Their columns are worked out only if one is asked."""
        sheet, rows = entries.sheet, entries.train
        chosen = [*map(sheet.require, as_names(self.show))]
        require(sheet.find(str(self.label)) not in chosen, "Leave the label out of data.show.")

        @cache
        def usual() -> list[str]:
            own = [each for each in fitted.codings if not isinstance(each, _Given)]
            hidden = giveaways(sheet.take(rows), own, entries.labels[rows], entries.classes, leaks)
            if reasons := listed([f"{name} ({reason})" for name, reason in hidden.items()]):
                log.warning(_HIDDEN.format(reasons))
            seen = {each.column for each in own} - hidden.keys()
            return [name for name in sheet.names if name in seen]

        def show(positions: np.ndarray) -> list[dict[str, Any]]:
            some = sheet.select(chosen or usual()).take(positions)
            columns = {name: some.text(name) for name in some.names}
            return [{n: cells[row] for n, cells in columns.items()} for row in range(len(some))]

        return show

    def _given(self, entries: Entries) -> _Given | None:
        sheet, classes, rows = entries.sheet, entries.classes, entries.train
        if self.probabilities:
            columns = [*map(sheet.require, as_names(self.probabilities))]
            return ProbabilityEncoder.match(columns, classes)
        if not self.prediction:
            return None
        column = sheet.require(self.prediction)
        score = sheet.require(self.confidence) if self.confidence else None
        given = PredictionEncoder(column, score, [*classes], [*self.abstentions])
        if not self.label:
            return given.assumed(sheet)
        return given.fitted(sheet.take(rows), entries.labels[rows])


def _notes(preprocessor: TablePreprocessor, ignored: list[str]) -> list[str]:
    by_kind = defaultdict(list)
    for encoder in preprocessor.codings:
        name = encoder.column
        match encoder:
            case WeightEncoder():
                by_kind["stakes"].append(name)
            case PredictionEncoder():
                kind = "the model's answer and score" if encoder.score else "the model's answer"
                by_kind[kind] = encoder.columns()
            case NumberEncoder():
                by_kind["dates" if encoder.is_date else "numbers"].append(name)
            case CategoryEncoder():
                by_kind["categories"].append(f"{name} ({len(encoder.values)} values)")
            case WordEncoder():
                by_kind["text"].append(f"{name} ({len(encoder.words):,} words)")
            case EmbeddingEncoder():
                by_kind["text"].append(f"{name} (embedded by {encoder.encoder['name']})")
            case ProbabilityEncoder():
                pairs = zip(encoder.sources, encoder.classes, strict=True)
                by_kind["probabilities"] = [f"{source} for {c}" for source, c in pairs if source]
    reasons = {**preprocessor.left_out, **dict.fromkeys(ignored, "ignored")}
    by_kind["left out"] = [f"{name} ({reason})" for name, reason in reasons.items()]
    return [f"{kind}: {listed(names, _COLUMNS_LISTED)}" for kind, names in by_kind.items() if names]


def _leak_warning(column: str, accuracy: float, given: _Given | None) -> str:
    if given is not None and column == given.column:
        return Doubt(
            f"The given model predicts {accuracy:.1%} of the labels. If that classifier was "
            "trained on these cases, use cases that it has not seen."
        )
    return Doubt(
        f"The column {column!r} alone predicts {accuracy:.1%} of the labels, so it may give the "
        "label away. If new cases will not have it, add it to data.ignore."
    )


def _worse_than_chance(
    logits: np.ndarray, labels: np.ndarray, given: ProbabilityEncoder
) -> list[str]:
    accuracy = np.mean(logits.argmax(axis=1) == labels)
    if accuracy >= 1 / logits.shape[1]:
        return []
    pairs = zip(given.sources, given.classes, strict=True)
    read = listed(
        [f"{source!r} as the probability of {name}" for source, name in pairs if source], 3
    )
    text = (
        f"The given probabilities are right for only {accuracy:.1%} of the training cases, with "
        f"{read}. Check that each column is matched to its class: a name such as "
        f"p_{given.classes[0]} settles it."
    )
    is_clear = accuracy < 1 / logits.shape[1] - 1 / np.sqrt(len(labels))
    require(not (is_clear and given.goes_by_order), text)
    return [Misread(text)]
