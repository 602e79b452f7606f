"""The comparison as plain text. It is never cut to a width, so a pipe gets all of it."""

from deferkit.report.contents import Report
from deferkit.report.table import Table


def report_text(report: Report) -> str:
    tables = [report.tables[name] for name in ("comparison", "intervals", "baseline_differences")]
    return "\n\n".join([*(_table_text(table) for table in tables if table.rows), report.tally])


def _table_text(table: Table) -> str:
    columns = []
    for title in table.header:
        cells = [row[title] for row in table.rows]
        texts = [cell.full_text for cell in cells]
        width = max(map(len, [title, *texts]))
        pad = str.rjust if cells[0].kind == "number" else str.ljust
        columns.append([pad(text, width) for text in [title, "-" * width, *texts]])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    return "\n".join([table.caption, "", *lines, *table.notes])
