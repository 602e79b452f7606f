"""A table in the form that the page, the terminal, CSV and LaTeX all read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from deferkit.report.settings import Settings, columns
from deferkit.report.wording import key_text, printable, shortened, value_text


@dataclass(frozen=True)
class Cell:
    """`detail` qualifies the text, and is printed smaller or in brackets. A lead is bold."""

    text: str
    detail: str = ""
    kind: Literal["number", "text", "setting", "good", "bad", "unsure"] = "number"
    is_lead: bool = False

    @property
    def full_text(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


@dataclass(frozen=True)
class Table:
    """`rows` are for reading, and `data` holds the same figures unrounded."""

    name: str
    title: str
    caption: str
    rows: list[dict[str, Cell]] = field(default_factory=list)
    data: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def header(self) -> list[str]:
        return list(self.rows[0])

    @property
    def has_lead(self) -> bool:
        return any(cell.is_lead for row in self.rows for cell in row.values())

    def add(
        self,
        settings: Settings,
        keys: Sequence[str],
        cells: Mapping[str, Cell],
        data: Mapping[str, Any],
    ) -> None:
        """Add a row that starts with the settings' values of `keys`."""
        values = columns(settings, keys)
        leading = {
            key_text(key): Cell(shortened(value_text(key, value), 60), kind="setting")
            for key, value in values.items()
        }
        self.rows.append({**leading, **cells})
        self.data.append({**values, **data})


def text_cell(text: str) -> Cell:
    return Cell(printable(text), kind="text")
