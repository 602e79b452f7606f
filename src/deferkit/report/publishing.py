"""Write a report's page, and its CSV, LaTeX and PDF files in a folder beside it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from deferkit.core.errors import require
from deferkit.core.files import write_text
from deferkit.core.version import __version__
from deferkit.report.contents import Report
from deferkit.report.drawing import draw
from deferkit.report.settings import only, shared_settings
from deferkit.report.sweeps import ASKED
from deferkit.report.table import latex_of
from deferkit.report.wording import printable, setting_phrases
from deferkit.sheets.writing import write_csv

_HEADLINE_KEYS = ("data", "expert", "model", "rejector", "epochs", "label_fraction", "label_budget")


def publish(report: Report, page: Path) -> None:
    require(
        page.suffix.lower() in (".html", ".htm") and not page.is_dir(),
        f"The report is a web page, and {page} cannot hold it. Name a file ending in .html.",
    )
    folder = page.with_name(f"{page.stem}_files")
    # An earlier report's file would pass for part of this one.
    asked = [path.stem for path in folder.glob(f"{ASKED}*")]
    for name in [*report.tables, *(chart.name for chart in report.charts), *asked]:
        for suffix in ("csv", "tex", "pdf"):
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    for table in report.tables.values():
        if table.rows:
            _write_data(folder / f"{table.name}.csv", table.data)
            write_text(folder / f"{table.name}.tex", latex_of(table))
    figures = []
    for chart in report.charts:
        if chart.leading_lines():
            _write_data(folder / f"{chart.name}.csv", chart.data())
            figures.append((chart, *draw(chart, report.settings, folder / f"{chart.name}.pdf")))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("deferkit.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shared = shared_settings(report.settings)
    html = templates.get_template("page.html").render(
        tally=report.tally,
        headline=setting_phrases(only(shared, _HEADLINE_KEYS)),
        shared=setting_phrases(shared),
        tables=report.tables,
        figures=figures,
        rules=report.rules,
        folder=printable(folder.name),
        version=__version__,
    )
    write_text(page, html)


def _write_data(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    values = ([_csv_value(value) for value in row.values()] for row in rows)
    write_csv(path, list(map(printable, rows[0])), values)


def _csv_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return json.dumps(value)
    return printable(value) if isinstance(value, str) else value
