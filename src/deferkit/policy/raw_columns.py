"""A table's preprocessing in tensor operations, so that an exported file can take raw columns."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deferkit.preprocessing.tables import predictions, probabilities
from deferkit.preprocessing.tables.column_encoders import (
    LARGEST_FEATURE,
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
)
from deferkit.preprocessing.tables.predictions import PredictionEncoder
from deferkit.preprocessing.tables.probabilities import ProbabilityEncoder
from deferkit.sheets.labels import Names, is_numeral

UNKNOWN = -1


class Column(NamedTuple):
    """Numbers, or text that `places` turns into a position before it reaches torch."""

    name: str
    places: dict[str, int] | None = None


def unreadable(codings: Sequence[ColumnEncoder]) -> list[str]:
    """The columns that take more than arithmetic and looking up: dates and free text."""
    plain = NumberEncoder | CategoryEncoder | ProbabilityEncoder | PredictionEncoder
    return [c.column for c in codings if not isinstance(c, plain) or getattr(c, "is_date", False)]


class OnColumns(nn.Module):
    """Takes a tensor for each of `columns`. It adds `unknown`: the cases with an unknown text."""

    def __init__(self, codings: Sequence[ColumnEncoder], router: nn.Module) -> None:
        super().__init__()
        self.codings, self.router = codings, router
        self.columns = [column for encoder in codings for column in _columns(encoder)]

    def forward(self, *cells: Tensor) -> dict[str, Tensor]:
        named = {column.name: values for column, values in zip(self.columns, cells, strict=True)}
        parts: list[Tensor] = []
        for is_number, run in groupby(self.codings, lambda each: isinstance(each, NumberEncoder)):
            alike = [*run]
            parts += [_numbers(alike, named)] if is_number else [_features(e, named) for e in alike]
        inputs = torch.cat([part.float() for part in parts], dim=1)
        unknown = torch.zeros_like(cells[0], dtype=torch.bool)
        for column in self.columns:
            if column.places is not None:
                unknown = unknown | (named[column.name] == UNKNOWN)
        return self.router(inputs) | {"unknown": unknown}


def _columns(encoder: ColumnEncoder) -> list[Column]:
    match encoder:
        case CategoryEncoder():
            return [Column(encoder.column, _places(encoder.values, [""]))]
        case PredictionEncoder():
            answers = Column(encoder.column, _places(encoder.classes, ["", *encoder.abstentions]))
            return [answers, *map(Column, filter(None, [encoder.score]))]
    return [*map(Column, dict.fromkeys(encoder.columns()))]


def _places(values: Sequence[str], harmless: Sequence[str]) -> dict[str, int]:
    """Each value in its usual spellings. The harmless texts match none, and are not unknown."""
    names, places = Names(values), {}
    for text in (*harmless, *values):
        decimal = (f"{text}.0",) if is_numeral(text) and "." not in text else ()
        spellings = text, text.lower(), text.upper(), text.title(), text.capitalize(), *decimal
        for spelling in spellings:
            if (place := names.find(spelling)) is not None:
                places[spelling] = place
            elif text in harmless:
                places[spelling] = UNKNOWN - 1
    return places


def _numbers(encoders: list[Any], cells: dict[str, Tensor]) -> Tensor:
    """All in one go, since exporting takes its time over each operation."""
    columns = [cells[each.column] for each in encoders]
    for place, each in enumerate(encoders):
        for sentinel in each.sentinels:
            is_blank = columns[place] == columns[place].new_tensor(sentinel)
            columns[place] = torch.where(is_blank, torch.nan, columns[place])
    table = torch.stack(columns, dim=1)
    centre, scale, fill = table.new_tensor([[e.centre, e.scale, e.fill] for e in encoders]).T
    standard = (torch.where(table.isnan(), fill, table) - centre) / scale
    parts = standard.clamp(-LARGEST_FEATURE, LARGEST_FEATURE), table.isnan().double()
    used = [2 * n + k for n, each in enumerate(encoders) for k in range(1 + each.flags_missing)]
    return torch.stack(parts, dim=2).flatten(1)[:, used]


def _features(encoder: ColumnEncoder, cells: dict[str, Tensor]) -> Tensor:
    """As each encoder's `write`."""
    own = cells[encoder.column]
    match encoder:
        case CategoryEncoder():
            return own[:, None] == torch.arange(len(encoder.values))
        case ProbabilityEncoder():
            table = torch.stack([cells[name] if name else 1 - own for name in encoder.sources], 1)
            return (table / table.sum(dim=1, keepdim=True)).clamp(probabilities.SMALLEST).log()
    assert isinstance(encoder, PredictionEncoder)
    count, smallest = len(encoder.classes), predictions.SMALLEST
    scores = cells[encoder.score] if encoder.score else own.double() * 0 + encoder.centre
    is_sentinel = (scores <= encoder.bounds[0]) | (scores >= encoder.bounds[1])
    if encoder.score and encoder.is_share:
        fractions = scores.clamp(smallest, 1 - smallest)
        scores = torch.where(scores.isnan(), scores, (fractions / (1 - fractions)).log())
    distance = torch.where(scores.isnan(), 0, scores - encoder.centre)
    logits = encoder.intercept + encoder.slope * distance
    right = torch.where(is_sentinel, encoder.sentinel_logit, logits).sigmoid()
    right = right.clamp((1 + predictions.LEAD) / count, 1 - smallest)
    right = torch.where(own < 0, (1 + encoder.guess_lead) / count, right)[:, None]
    is_answer = torch.where(own < 0, encoder.commonest, own)[:, None] == torch.arange(count)
    return torch.where(is_answer, right, (1 - right) / (count - 1)).log()
