"""What each of a network's inputs means in terms of the user's columns."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "missing", "category", "word", "embedding", "probability"]


@dataclass(frozen=True)
class Feature:
    """One input.

    - `number`: (cell − `centre`) / `scale`, with `fill` for a blank cell. With `is_date`, the
      cell counts as `Sheet.dates` gives it, and `sheets.dates.date_text` turns that back.
    - `missing`: 1 if the cell is blank, or else 0.
    - `category`: 1 if `canonical` makes the cell and `value` the same.
    - `word`: 1 if the cell has the word `value`.
    - `embedding`: the encoder's dimension `value`, standardised.
    - `probability`: the natural logarithm of the given probability of the class `value`.
    """

    column: str
    kind: Kind
    value: str | None = None
    centre: float = 0.0
    scale: float = 1.0
    fill: float | None = None
    is_date: bool = False
