"""Every way of saving a table gives the cells that were typed."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deferkit.core.errors import UserError
from deferkit.sheets.reading import Sheet, read_sheet, stream_sheet
from deferkit.sheets.writing import write_csv

CLEAN = 'id,city,amount\n007,Zürich,1234.5\n008,NA,-0.25\n009,"Paris, Texas",\n'
SEMICOLONS = "id;city;amount\n007;Zürich;1.234,5\n008;NA;-0,25\n009;Paris, Texas;\n"
FORMS = {
    "clean": CLEAN.encode(),
    "semicolons": SEMICOLONS.encode(),
    "declared separator": f"sep=;\n{SEMICOLONS}".encode(),
    "tabs": SEMICOLONS.replace(";", "\t").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "separate accents": CLEAN.replace("ü", "u\u0308").encode(),
    "windows line ends": CLEAN.replace("\n", "\r\n").encode(),
    "old mac line ends": CLEAN.replace("\n", "\r").encode(),
    "title": f"Cases of May\n\n{CLEAN}".encode(),
    "padded title": f"Cases of May;;\n;;\n{SEMICOLONS}".encode(),
    "export details": f"Exported,2024-05-01\nBy,Finance\n{CLEAN}".encode(),
    "blank rows": CLEAN.replace("\n008", "\n\n  \n,,\n008").encode(),
    "spaces and case": CLEAN.replace("id,city", " ID , City").replace(',"', ', "').encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "repeated header": CLEAN.replace("\n008", "\nid,city,amount\n008").encode(),
    "units": CLEAN.replace("\n007", "\n,,EUR\n007").encode(),
    "units in brackets": CLEAN.replace("\n007", "\n[-],[text],(Tsd. Euro)\n007").encode(),
    "dashes for units": CLEAN.replace("\n007", "\n,,-\n007").encode(),
    "code fence": f"```csv\n{CLEAN}```\n".encode(),
}
COLUMNS = {
    "id": ["007", "008", "009"],
    "city": ["Zürich", "NA", "Paris, Texas"],
    "amount": [1234.5, -0.25, None],
}


def assert_typed_cells(sheet):
    assert [name.lower() for name in sheet.names] == list(COLUMNS)
    assert sheet.text("id").tolist() == COLUMNS["id"]
    assert sheet.text("city").tolist() == COLUMNS["city"]
    np.testing.assert_array_equal(sheet.numbers("amount"), [1234.5, -0.25, np.nan])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cases.csv"


@pytest.mark.parametrize("expected", [(), ("id", "amount")])
@pytest.mark.parametrize("form", FORMS)
def test_text_forms(path, form, expected):
    path.write_bytes(FORMS[form])
    assert_typed_cells(read_sheet(path, expected=expected))


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-16", "utf-16-le", "utf-32-be"])
def test_another_encoding_is_refused_until_it_is_named(path, encoding):
    path.write_text(CLEAN, encoding)
    with pytest.raises(UserError, match=r"cases\.csv is not UTF-8 text.*--encoding"):
        read_sheet(path)
    assert_typed_cells(read_sheet(path, encoding=encoding))


@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-16-le"])
def test_a_byte_order_mark_is_no_part_of_a_quoted_name(path, encoding):
    path.write_text("\ufeff" + CLEAN.replace("id", '"id"'), encoding or "utf-8")
    assert_typed_cells(read_sheet(path, encoding=encoding))


def test_parquet_and_frames(tmp_path):
    pq.write_table(pa.table(COLUMNS), tmp_path / "cases.parquet")
    assert_typed_cells(read_sheet(tmp_path / "cases.parquet"))
    assert_typed_cells(Sheet.from_frame(pd.DataFrame(COLUMNS).astype({"city": "category"})))


def test_a_frame_may_mix_types_in_a_column():
    sheet = Sheet.from_frame(pd.DataFrame({0: [1, "two", None], 1: [1.0, np.nan, 2.5]}))
    assert sheet.text("0").tolist() == ["1", "two", ""]
    assert sheet.text("1").tolist() == ["1", "", "2.5"]


def test_a_workbook_with_notes_a_title_and_a_margin(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    page = book.create_sheet("May")
    for row in [["Cases"], [], [None, *COLUMNS]]:
        page.append(row)
    for case, city, amount in zip(*COLUMNS.values(), strict=True):
        page.append([None, int(case), city, amount])
        page.cell(page.max_row, 2).number_format = "000"
    page["A1"], page["B1"] = None, "Cases"
    book.save(tmp_path / "cases.xlsx")
    sheet = read_sheet(tmp_path / "cases.xlsx")
    assert_typed_cells(sheet)
    assert sheet.where(0) == "cases.xlsx (sheet May), row 4"


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("id,answer\n1,\n2,\n", {"id": ["1", "2"], "answer": ["", ""]}),
        ("id;answer\n1\n2;cat\n", {"id": ["1", "2"], "answer": ["", "cat"]}),
        ("id,answer\n", {"id": [], "answer": []}),
        ("x\n0\n1\n*\n", {"x": ["0", "1", "*"]}),
        ("0,1\n0,1\n*,0\n", {"0": ["0", "*"], "1": ["1", "0"]}),
        ("text\nfirst; second\nthird\n", {"text": ["first; second", "third"]}),
        ('a\tb\n"Hi" she said\t1\n', {"a": ['"Hi" she said'], "b": ["1"]}),
        (",a,b\nx,y,z\n", {"(column 1)": ["x"], "a": ["y"], "b": ["z"]}),
    ],
)
def test_small_files(path, text, columns):
    path.write_text(text)
    sheet = read_sheet(path)
    assert {name: sheet.text(name).tolist() for name in sheet.names} == columns


def test_rows_are_numbered_as_a_spreadsheet_shows_them(path):
    path.write_text('Title\n\nid,note\n1,"two\nlines"\n\n2\n')
    sheet = read_sheet(path, expected=["id"])
    assert [sheet.where(0), sheet.where(1)] == ["cases.csv, row 4", "cases.csv, row 6"]
    with pytest.raises(UserError, match="row 6 ends before the column 'note'"):
        sheet.require_whole(["id", "note"])


def test_what_we_write_reads_back(path):
    cells = ["=1+1", "'=1", "-x", "-3", "@home", "'tis", 'a "b", c']
    write_csv(path, ["=name", "n"], [[cell, 1] for cell in cells])
    assert read_sheet(path).text("=name").tolist() == cells


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "+2", ".5", "n/a"], [1000, 2, 0.5, np.nan]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "0,5"], [1234, 0.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1\u00a0234,5", "1'000"], [1234.5, 1000]),
        (["−1", "(2.5)", "3-", "１２"], [-1, -2.5, -3, 12]),
        (["$1,200.50", "-$3"], [1200.5, -3]),
    ],
)
def test_numbers(path, cells, values):
    path.write_text("x;y\n" + "".join(f"{cell};a\n" for cell in cells), encoding="utf-8")
    np.testing.assert_array_equal(read_sheet(path).numbers("x"), values)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y"]
)
def test_dates(path, form):
    days = [datetime.date(2024, 1, 2), datetime.date(2024, 1, 31)]
    write_csv(path, ["day", "n"], [[day.strftime(form), 1] for day in days])
    assert read_sheet(path).dates("day").tolist() == [45293, 45322]


def test_times_and_offsets(path):
    path.write_text("at\n2024-01-01 06:00\n2024-01-01T13:00:00+01:00\n1/13/2024 6:00 PM\n45300\n")
    assert read_sheet(path).dates("at").tolist() == [45292.25, 45292.5, 45304.75, 45300]


@pytest.mark.parametrize("rows", [1000, 5001, 50_000])
def test_every_chunk_keeps_the_first_rows_decimal_mark(path, rows):
    path.write_text("id;x\n0;0,5\n" + "".join(f"{n};1.250\n" for n in range(1, 11_000)))
    chunks = list(stream_sheet(path, rows=rows))
    assert [len(chunk) for chunk in chunks[:-1]] == [rows] * (10_999 // rows)
    assert np.concatenate([chunk.numbers("x") for chunk in chunks]).tolist() == [
        0.5,
        *[1250] * 10_999,
    ]
    assert chunks[-1].where(len(chunks[-1]) - 1) == "cases.csv, row 11001"


def test_streaming_a_header_gives_one_empty_chunk(path):
    path.write_text("id,x\n")
    (chunk,) = stream_sheet(path)
    assert (chunk.names, len(chunk), chunk.numbers("x").tolist()) == (("id", "x"), 0, [])


@pytest.mark.parametrize(
    ("first", "cases"),
    [
        (",,Jahre,Gramm", 3),
        ("unit,-,years,mg/dL", 3),
        ("c0,m,-,-", 4),
        ("c0,,unknown,unknown", 4),
        (",m,,", 4),
        (",,,12 kg", 4),
    ],
)
def test_a_row_of_units_is_told_from_a_case_with_gaps(tmp_path, first, cases):
    rows = ["id,sex,age,dose", first, "c1,m,40,1.5", "c2,f,31,2.5", "c3,f,52,0.5"]
    (tmp_path / "cases.csv").write_text("\n".join(rows))
    assert read_sheet(tmp_path / "cases.csv").row_numbers.tolist() == [2, 3, 4, 5][-cases:]
