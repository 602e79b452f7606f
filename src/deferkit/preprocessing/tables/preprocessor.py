"""From a table's columns to a matrix of features, with rules fitted on the training rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from deferkit.core.errors import UserError, require
from deferkit.preprocessing import PREPROCESSING_FORMAT
from deferkit.preprocessing.encoders.files import EncoderFiles
from deferkit.preprocessing.tables.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    Feature,
    NumberEncoder,
    WeightEncoder,
    write_numbers,
)
from deferkit.preprocessing.tables.kinds import ColumnKind, judge
from deferkit.preprocessing.tables.predictions import PredictionEncoder
from deferkit.preprocessing.tables.probabilities import ProbabilityEncoder
from deferkit.preprocessing.tables.profile import Profile
from deferkit.preprocessing.tables.text_encoders import EmbeddingEncoder, LengthEncoder, WordEncoder
from deferkit.sheets.conventions import Learnt
from deferkit.sheets.labels import folded
from deferkit.sheets.sheet import Sheet, listed

IDENTIFIER = "an identifier"
MAX_WORDS = 2000
MAX_CATEGORIES = 200
# Rare words and categories give way to keep the matrix near this size: 1 GB of float32.
_MATRIX_CELLS = 250_000_000
_MAX_MATRIX_CELLS = 4_000_000_000
_CAN_SHRINK = CategoryEncoder | WordEncoder
_FEWEST_VALUES = 16
_CHUNK_CELLS = 25_000_000
_CHUNK_ROWS = 25_000

_ENCODERS: dict[str, Any] = {
    "number": NumberEncoder,
    "category": CategoryEncoder,
    "words": WordEncoder,
    "embedding": EmbeddingEncoder,
    "length": LengthEncoder,
    "probabilities": ProbabilityEncoder,
    "prediction": PredictionEncoder,
    "stakes": WeightEncoder,
}


@dataclass(frozen=True)
class TablePreprocessor:
    """`left_out` gives the reason for each column that `fit` found no use for.

    `ways` are how training wrote its numbers and dates.
    """

    codings: tuple[ColumnEncoder, ...]
    id_column: str | None = None
    left_out: Mapping[str, str] = field(default_factory=dict, compare=False)
    profile: Profile | None = field(default=None, compare=False)
    ways: Learnt = field(default_factory=dict, compare=False)

    @classmethod
    def fit(
        cls,
        sheet: Sheet,
        columns: Sequence[str],
        rows: np.ndarray,
        *,
        kinds: Mapping[str, ColumnKind] | None = None,
        id_column: str | None = None,
        encoder: str | None = None,
        probabilities: ProbabilityEncoder | PredictionEncoder | None = None,
        max_words: int = MAX_WORDS,
        weight: WeightEncoder | None = None,
        with_lengths: bool = False,
    ) -> Self:
        """`rows` are the positions of the training rows. `kinds` overrides what a column holds.

        Features follow the columns' names, so the order of a file's columns makes no difference.
        The sample weight comes first, and a model's log-probabilities last.
        """
        given = {sheet.require(name): kind for name, kind in (kinds or {}).items()}
        names = sorted(map(sheet.require, columns), key=folded)
        judged = {name: given.get(name) or judge(sheet, name) for name in names}
        require(
            encoder is None or "text" in judged.values(),
            f"data.encoder embeds free text, and {sheet.source} has no such column. Name one "
            "with data.text=COLUMN.",
        )
        files = None if encoder is None else EncoderFiles.find(encoder)

        def fitted(name: str, most: int) -> ColumnEncoder | None:
            kind = judged[name]
            if kind in ("number", "date"):
                return _fit_number(sheet, name, rows, kind == "date", name not in given)
            train = sheet.select([name]).take(rows)
            if kind == "category":
                return CategoryEncoder.fit(train, name, min(most, MAX_CATEGORIES))
            if files is not None:
                return EmbeddingEncoder.fit(sheet, train, name, files)
            return WordEncoder.fit(train, name, min(most, max_words))

        useful = [name for name in names if judged[name] != "identifier"]
        codings = {name: c for name in useful if (c := fitted(name, _MATRIX_CELLS))}
        most = _most_values(list(codings.values()), len(sheet))
        for name, found in codings.items():
            if isinstance(found, _CAN_SHRINK) and len(found.features()) > most:
                codings[name] = fitted(name, most) or found
        left_out = {
            name: "nothing to learn from" if name in useful else IDENTIFIER
            for name in names
            if name not in codings
        }
        require(
            codings or probabilities,
            f"{sheet.source} has no column to learn from. Add one that varies between cases"
            + (f", or set the type of one of: {listed(list(left_out))}." if left_out else "."),
        )
        every: list[ColumnEncoder | None] = [weight]
        for name, found in codings.items():
            if with_lengths and judged[name] == "text":
                every.append(LengthEncoder.fit(sheet.select([name]).take(rows), name))
            every.append(found)
        every.append(probabilities)
        numbers = [each for each in every if isinstance(each, NumberEncoder)]
        ways = {each.column: sheet.ways(each.column, each.is_date) for each in numbers}
        return cls(tuple(filter(None, every)), id_column, left_out, None, ways)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        codings = tuple(_ENCODERS[entry["kind"]](**entry["fields"]) for entry in state["codings"])
        return cls(codings, state["id_column"], {}, state["profile"], state["ways"])

    def state(self) -> dict[str, Any]:
        kinds = {encoder: kind for kind, encoder in _ENCODERS.items()}
        return {
            "format": PREPROCESSING_FORMAT,
            "kind": "table",
            "id_column": self.id_column,
            "profile": self.profile,
            "ways": self.ways,
            "codings": [
                {"kind": kinds[type(encoder)], "fields": asdict(encoder)}  # type: ignore[call-overload]
                for encoder in self.codings
            ],
        }

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(feature for encoder in self.codings for feature in encoder.features())

    @cached_property
    def spans(self) -> list[slice]:
        """For each encoder, where its features are."""
        ends = np.cumsum([0, *(len(encoder.features()) for encoder in self.codings)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for encoder in self.codings for name in encoder.columns()))

    def weights(self, sheet: Sheet) -> np.ndarray | None:
        """Each row's sample weight, if a column holds them."""
        first = self.codings[0]
        is_weighted = isinstance(first, WeightEncoder)
        return sheet.knowing(self.ways).numbers(first.column) if is_weighted else None

    def transform(self, sheet: Sheet, order: np.ndarray | None = None) -> np.ndarray:
        """`order` is a permutation of the rows, which spares a second copy of a large matrix."""
        sheet.require_whole(self.columns)
        sheet = sheet.knowing(self.ways)
        width = len(self.features)
        require(
            len(sheet) * width <= _MAX_MATRIX_CELLS,
            f"{len(sheet):,} rows of {width:,} features are over the limit of "
            f"{_MAX_MATRIX_CELLS:,} values. Use fewer rows or columns.",
        )
        matrix = np.empty((len(sheet), width), dtype=np.float32)
        places = np.arange(len(sheet)) if order is None else np.argsort(order)
        size = max(1, min(_CHUNK_ROWS, _CHUNK_CELLS // width))
        placed = list(zip(self.codings, self.spans, strict=True))
        numbers = [(each, span.start) for each, span in placed if isinstance(each, NumberEncoder)]
        others = [(each, span) for each, span in placed if not isinstance(each, NumberEncoder)]
        for start in range(0, len(sheet), size):
            chunk = sheet if len(sheet) <= size else sheet.take(slice(start, start + size))
            block = np.zeros((len(chunk), width), dtype=np.float32)
            write_numbers(numbers, chunk, block)
            for encoder, span in others:
                encoder.write(chunk, block[:, span])
            matrix[places[start : start + size]] = block
        return matrix


def _fit_number(
    sheet: Sheet, name: str, rows: np.ndarray, is_date: bool, is_guess: bool
) -> ColumnEncoder | None:
    try:
        return NumberEncoder.fit(sheet, name, rows, is_date)
    except UserError as error:
        if not is_guess:
            raise
        raise UserError(
            f"{error} If the column holds categories, list it in data.categorical; to leave it "
            "out, in data.ignore."
        ) from None


def _most_values(codings: list[ColumnEncoder], rows: int) -> int:
    """How many words or categories each column may keep. Those that need fewer leave more."""
    wanted = sorted(len(each.features()) for each in codings if isinstance(each, _CAN_SHRINK))
    room = _MATRIX_CELLS // rows - sum(len(each.features()) for each in codings) + sum(wanted)
    for served, width in enumerate(wanted):
        if width > (fraction := room // (len(wanted) - served)):
            return max(fraction, _FEWEST_VALUES)
        room -= width
    return _MATRIX_CELLS
