"""A table of results, and its LaTeX form for a document that loads booktabs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from deferkit.report.settings import Settings, columns
from deferkit.report.wording import key_text, printable, shortened, value_text

_COMMANDS = str.maketrans(
    {
        **{sign: rf"\{sign}" for sign in "&%$#_{}"},
        # At the start of a row, these would be read as arguments of the line break before it.
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": r"\textendash{}",
        "…": r"\ldots{}",
        "α": r"$\alpha$",
        "\ufffd": "?",
    }
)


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
    """`rows` are for reading, and `data` holds the same values unrounded."""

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


def latex_of(table: Table) -> str:
    alignment = "".join("r" if cell.kind == "number" else "l" for cell in table.rows[0].values())
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *(f"% {_escaped(text)}" for text in [table.caption, *table.notes]),
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        " & ".join(map(_escaped, table.header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_cell, row.values())) + r" \\" for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _cell(cell: Cell) -> str:
    is_users = cell.kind in ("text", "setting")
    text = _escaped(cell.full_text if is_users else cell.full_text.replace("-", "−"))
    return rf"\textbf{{{text}}}" if cell.is_lead else text


def _escaped(text: str) -> str:
    # Two hyphens would be joined into a dash.
    return re.sub("-(?=-)", "-{}", text.translate(_COMMANDS))
