"""A table's preprocessing in tensor operations, so that an exported file can take raw columns."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from deferkit.preprocessing.tables import predictions, probabilities
from deferkit.preprocessing.tables.codings import (
    LARGEST_FEATURE,
    CategoryCoding,
    Coding,
    NumberCoding,
)
from deferkit.preprocessing.tables.predictions import PredictionCoding
from deferkit.preprocessing.tables.probabilities import ProbabilityCoding
from deferkit.sheets.labels import is_numeral

UNKNOWN = -1


class Column(NamedTuple):
    """Numbers, or text that `places` turns into a position before it reaches torch."""

    name: str
    places: dict[str, int] | None = None


def unreadable(codings: Sequence[Coding]) -> list[str]:
    """The columns that take more than arithmetic and looking up: dates and free text."""
    plain = NumberCoding | CategoryCoding | ProbabilityCoding | PredictionCoding
    return [c.column for c in codings if not isinstance(c, plain) or getattr(c, "is_date", False)]


class OnColumns(nn.Module):
    """Takes a tensor for each of `columns`. It adds `unknown`: the cases with an unknown text."""

    def __init__(self, codings: Sequence[Coding], router: nn.Module) -> None:
        super().__init__()
        self.codings, self.router = codings, router
        self.columns = [column for coding in codings for column in _columns(coding)]

    def forward(self, *cells: Tensor) -> dict[str, Tensor]:
        named = {column.name: values for column, values in zip(self.columns, cells, strict=True)}
        inputs = torch.cat([_features(coding, named).float() for coding in self.codings], dim=1)
        unknown = torch.zeros_like(cells[0], dtype=torch.bool)
        for column in self.columns:
            if column.places is not None:
                unknown = unknown | (named[column.name] == UNKNOWN)
        return self.router(inputs) | {"unknown": unknown}


def _columns(coding: Coding) -> list[Column]:
    match coding:
        case CategoryCoding():
            return [Column(coding.column, _places(coding.values, [""]))]
        case PredictionCoding():
            answers = Column(coding.column, _places(coding.classes, ["", *coding.abstentions]))
            return [answers, *map(Column, filter(None, [coding.score]))]
    return [*map(Column, dict.fromkeys(coding.columns()))]


def _places(values: Sequence[str], harmless: Sequence[str]) -> dict[str, int]:
    """Each value in its usual spellings. The harmless texts match none, and are not unknown."""
    pairs = [*((text, UNKNOWN - 1) for text in harmless), *((v, n) for n, v in enumerate(values))]
    return {
        spelling: place
        for text, place in pairs
        for spelling in (text, text.lower(), text.upper(), text.title(), text.capitalize())
        + (f"{text}.0",) * (is_numeral(text) and "." not in text)
    }


def _features(coding: Coding, cells: dict[str, Tensor]) -> Tensor:
    """As each coding's `write`."""
    own = cells[coding.column]
    match coding:
        case NumberCoding():
            blank = own.isnan()
            centre, scale, fill = own.new_tensor([coding.centre, coding.scale, coding.fill])
            standard = (torch.where(blank, fill, own) - centre) / scale
            parts = standard.clamp(-LARGEST_FEATURE, LARGEST_FEATURE), blank.double()
            return torch.stack(parts[: 1 + coding.flags_missing], dim=1)
        case CategoryCoding():
            return own[:, None] == torch.arange(len(coding.values))
        case ProbabilityCoding():
            table = torch.stack([cells[name] if name else 1 - own for name in coding.sources], 1)
            return (table / table.sum(dim=1, keepdim=True)).clamp(probabilities.SMALLEST).log()
    assert isinstance(coding, PredictionCoding)
    count, smallest = len(coding.classes), predictions.SMALLEST
    scores = cells[coding.score] if coding.score else own.double() * 0 + coding.centre
    if coding.score and coding.is_share:
        shares = scores.clamp(smallest, 1 - smallest)
        scores = torch.where(scores.isnan(), scores, (shares / (1 - shares)).log())
    distance = torch.where(scores.isnan(), 0, scores - coding.centre)
    right = torch.where(own < 0, 0, (coding.intercept + coding.slope * distance).sigmoid())
    right = right.clamp((1 + predictions.LEAD) / count, 1 - smallest)[:, None]
    is_answer = torch.where(own < 0, coding.commonest, own)[:, None] == torch.arange(count)
    return torch.where(is_answer, right, (1 - right) / (count - 1)).log()
