"""A table as a LaTeX `tabular`, for a document that loads booktabs."""

import re

from deferkit.report.table import Cell, Table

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
