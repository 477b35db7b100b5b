import datetime
import zipfile

import numpy as np
import openpyxl
import pytest
import xlsxwriter
import xlwt
from numpy.testing import assert_array_equal

from sphering.files.tables import TableError, limits
from tests.files.tables.data import CODES, DAYS, FRAME, VALUES


def workbook(path, **sheets):
    """Write each sheet's rows from cell B1 on."""
    with xlsxwriter.Workbook(
        path, {"default_date_format": "dd/mm/yy", "strings_to_formulas": False}
    ) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return path


def test_workbook_with_a_cover_titles_and_notes(read, tmp_path):
    rows = [["Results"], [], FRAME.columns, *FRAME.rows(), [], ["Source: the lab"]]
    path = workbook(tmp_path / "book.xlsx", cover=[["Study"], ["Year", 2024]], data=rows)
    table = read(path)
    assert_array_equal(table.values, VALUES)
    assert table.carried == {"code": CODES, "day": [day.isoformat() for day in DAYS]}
    assert table.skipped == ["Results", "Source: the lab"]


def test_several_sheets_need_a_choice(read, tmp_path):
    path = workbook(tmp_path / "book.xlsx", one=[["a", "b"], *VALUES], two=[["c", "d"], *VALUES])
    with pytest.raises(TableError, match=r"'one', 'two'.*--sheet"):
        read(path)
    with pytest.raises(TableError, match=r"no sheet 'three'.*'one', 'two'"):
        read(path, sheet="three")
    assert read(path, sheet="two").features == read(path, sheet="2").features == ["c", "d"]


def test_workbook_errors_and_numbers_typed_as_text(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([["a", "b"], [1.234, "2,5 €"], [None, "3,5 €"], [4, "1.200"]]):
            sheet.write_row(index, 0, row)
        sheet.write_formula("A3", "=1/0", None, "#DIV/0!")
    values = read(tmp_path / "book.xlsx").values
    assert_array_equal(values, [[1.234, 2.5], [np.nan, 3.5], [4, 1200]])


def test_stray_text_in_a_workbook_names_its_row(read, tmp_path):
    rows = [[], ["a", "b"], [1.5, 2], [3, "oops"], [5, 1], [2, 2]]
    with pytest.raises(TableError, match="row 4, column 'b'"):
        read(workbook(tmp_path / "book.xlsx", data=rows))


def test_workbook_that_unpacks_past_the_limit(read, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(3 << 20))
    with pytest.raises(TableError, match="unpacks to 3 MB, and the limit is 1 MB"):
        read(tmp_path / "book.xlsx")


def test_sheet_with_a_far_off_cell(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("XFD1048576", 1)
    with pytest.raises(TableError, match="1,048,576 rows and 16,384 columns"):
        read(tmp_path / "book.xlsx")


def test_workbook_stretched_by_a_stray_cell(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "stray.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", [1.5, 2])
        sheet.write("AN1000000", "x")
    with pytest.raises(TableError, match="only 3 cells hold anything"):
        read(tmp_path / "stray.xlsx")


def test_xls(read, tmp_path):
    book = xlwt.Workbook()
    sheet, day = book.add_sheet("data"), xlwt.easyxf(num_format_str="dd/mm/yy")
    for i, row in enumerate([["Results"], FRAME.columns, *FRAME.rows()]):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell, *[day] * isinstance(cell, datetime.date))
    book.save(tmp_path / "book.xls")
    table = read(tmp_path / "book.xls")
    assert_array_equal(table.values, VALUES)
    assert table.carried == {"code": CODES, "day": [day.isoformat() for day in DAYS]}


def sheet_of(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#N/A"])
def test_any_error_is_a_missing_cell(read, tmp_path, error):
    book = sheet_of(["a", "b"], *VALUES.tolist(), [error, 5])
    book.active["A6"].data_type = "e"
    book.save(tmp_path / "book.xlsx")
    table = read(tmp_path / "book.xlsx")
    assert (table.n_rows, table.missing) == (5, {"a": 1})


@pytest.mark.parametrize("library", ["openpyxl", "xlsxwriter"])
def test_formulas_that_were_never_calculated(read, tmp_path, library):
    def save(rows):
        if library == "openpyxl":
            sheet_of(*rows).save(tmp_path / "book.xlsx")
        else:
            with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
                sheet = book.add_worksheet()
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
        return tmp_path / "book.xlsx"

    path = save([["a", "b", "c"], *([*row, "=1+1"] for row in VALUES.tolist())])
    with pytest.raises(TableError, match=r"row 2, column 'c' .* no stored value.*--labels c"):
        read(path)
    assert read(path, labels=("c",)).features == ["a", "b"]
    path = save([["a", "b"], *VALUES.tolist(), ["=SUM(A2:A5)", "=SUM(B2:B5)"]])
    with pytest.raises(TableError, match=r"no stored value.*--skip-rows 6"):
        read(path)
    assert_array_equal(read(path, skip_rows=("6",)).values, VALUES)
    with pytest.raises(TableError, match="no stored values"):
        read(save([["a"], ["=1+1"]]))


def test_formulas_with_stored_values(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["a", 1.5])
        sheet.write_formula("A3", "=1+1", None, 2)
        sheet.write_formula("A4", "=1-1", None, 0)
    assert read(tmp_path / "book.xlsx").values.tolist() == [[1.5], [2], [0]]


def test_a_merged_label_belongs_to_each_of_its_samples(read, tmp_path):
    rows = [["site", "a", "b"], *([site, *row] for site, row in zip("x y ", VALUES, strict=True))]
    book = sheet_of([], [None, "Title"], *([None, *row] for row in rows))
    for span in ("B2:D2", "B4:B5", "B6:B7"):
        book.active.merge_cells(span)
    book.save(tmp_path / "book.xlsx")
    table = read(tmp_path / "book.xlsx")
    assert (table.carried, table.skipped) == ({"site": list("xxyy")}, ["Title"])

    book = sheet_of(["id", *"pqrs"], *zip(*rows, strict=True))
    book.active.merge_cells("B2:E2")
    book.save(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx", features_in_rows=True).carried["site"] == list("xxxx")


def test_huge_stored_numbers_are_features(read, tmp_path):
    rows = [[6.02214076e23 * x, str(2**62 + x)] for x in (1, 7, 3)]
    table = read(workbook(tmp_path / "book.xlsx", data=[["atoms", "post"], *rows]))
    assert (table.features, table.carried) == (["atoms"], {"post": [row[1] for row in rows]})


def test_numbers_shown_with_leading_zeros_are_codes(read, tmp_path):
    book = sheet_of(["area", "a"], [2134, 1.5], [10027, 4], [501, 2])
    for cell in book.active["A"][1:]:
        cell.number_format = "00000"
    book.save(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx").features == ["a"]


def test_damaged_xls(read, tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("Measured").write(0, 0, 1.5)
    book.save(tmp_path / "book.xls")
    content = bytearray((tmp_path / "book.xls").read_bytes())
    # The sheet's offset stands eight bytes before its name. One past the end makes Rust panic.
    content[content.index(b"Measured") - 7] = 0x7F
    with pytest.raises(TableError, match="damaged"):
        read(bytes(content))
