"""The files in which a waiting run's questions go out, and come back."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from deferkit.core.answer_store import Marks
from deferkit.core.files import atomic_path, write_text
from deferkit.core.hashing import digest
from deferkit.core.run_folder import FILLED_QUERY_FILES, QUERIES_FILE
from deferkit.review.answer_file import PASS, REFERENCE
from deferkit.review.shown_cases import field_of
from deferkit.sheets.labels import folded
from deferkit.sheets.writing import write_csv

PAGE_FILE = "queries.html"
WORKBOOK_FILE = FILLED_QUERY_FILES[1]
RETURNED_FOLDER = "returned"
_NOT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrstv")


def reference_of(case: str, marks: Marks) -> str:
    """Names a question in letters alone, which no spreadsheet takes for a number or a date."""
    return digest([case, marks])[:10].translate(_LETTERS)


def write_questions(
    folder: Path,
    marks: dict[str, Marks],
    shown: Sequence[dict[str, Any]],
    classes: Sequence[str],
    briefing: Sequence[str],
) -> None:
    """`briefing` is the question, and any guidance. The CSV file is the plain form for programs."""
    write_csv(folder / QUERIES_FILE, ("id", "answer"), ((case, "") for case in marks))
    own = ("id", "answer", REFERENCE)
    names = [name for name, value in shown[0].items() if isinstance(value, str)] if shown else []
    inputs = [f"{name} (input)" if folded(name) in own else name for name in names]
    header = ["id", "answer", *inputs, REFERENCE]
    rows = [
        [case, "", *(fields[name] for name in names), reference_of(case, marks[case])]
        for case, fields in zip(marks, shown, strict=True)
    ]
    _write_workbook(folder / WORKBOOK_FILE, [header, *rows], [*classes, PASS], briefing)
    # Last, so that its time tells whether the other two have been saved since.
    write_page(folder / PAGE_FILE, [*marks], shown, classes, briefing)


def write_page(
    path: Path,
    ids: Sequence[str],
    shown: Sequence[dict[str, Any]],
    classes: Sequence[str],
    briefing: Sequence[str] = (),
) -> None:
    """The static page that goes with the spreadsheets. It holds no true label."""
    fields = [[field_of(name, value) for name, value in case.items()] for case in shown]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("deferkit.review"), autoescape=True)
    template, cases = templates.get_template("queries.html"), list(zip(ids, fields, strict=True))
    write_text(path, template.render(cases=cases, classes=classes, briefing=briefing))


def _write_workbook(
    path: Path, rows: list[list[str]], answers: list[str], briefing: Sequence[str]
) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

    book = Workbook()
    cases, guide = book.active, book.create_sheet("Guide")
    cases.title, cases.freeze_panes = "Cases", "C2"
    lines = [*briefing, f"The possible answers, with {PASS} if you cannot tell:"]
    for sheet, table in ((cases, rows), (guide, [[line] for line in (*lines, *answers)])):
        for row, texts in enumerate(table, 1):
            for column, text in enumerate(texts, 1):
                cell = sheet.cell(row, column, _NOT_IN_XML.sub(" ", text) or None)
                # As text, an id keeps its zeros and digits, and nothing is a formula.
                cell.data_type, cell.number_format = "s", "@"
                cell.font = Font(bold=row == 1)
                cell.alignment = Alignment(wrap_text=True, vertical="top")
        for cells in sheet.columns:
            longest = max(len(cell.value or "") for cell in cells)
            sheet.column_dimensions[cells[0].column_letter].width = min(80, max(14, longest + 2))
    choices = DataValidation(
        type="list", formula1=f"Guide!$A${len(lines) + 1}:$A${len(lines) + len(answers)}"
    )
    choices.add(f"B2:B{max(2, len(rows))}")
    cases.add_data_validation(choices)
    with atomic_path(path) as scratch:
        book.save(scratch)


def returned_path(folder: Path, suffix: str) -> Path:
    """Where the next file that came back is kept."""
    (returned := folder / RETURNED_FOLDER).mkdir(parents=True, exist_ok=True)
    taken = [int(old.stem) for old in returned.iterdir() if old.stem.isdecimal()]
    return returned / f"{max(taken, default=0) + 1}{suffix}"
