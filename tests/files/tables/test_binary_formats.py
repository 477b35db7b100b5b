import datetime
import gzip
import zipfile

import numpy as np
import polars as pl
import pytest
import scipy.io
import scipy.sparse
import xlsxwriter
from numpy.testing import assert_array_equal

from sphering.files.tables import TableError, limits

VALUES = np.array([[0.123456789012345, 1e-12], [1.234, 7], [-3.5, 2e20], [8, 0.25]])
DAYS = [datetime.date(2024, 3, day) for day in (1, 2, 5, 9)]
CODES = ["007", "12", "=A1", "x y"]
FRAME = pl.DataFrame({"code": CODES, "day": DAYS, "a": VALUES[:, 0], "b": VALUES[:, 1]})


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


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_typed_labels_keep_their_types(read, tmp_path, write):
    path = tmp_path / "[any] name*"
    with path.open("wb") as file:
        getattr(FRAME.with_columns(user_id=pl.Series([2**62 + 1, 4, 9, 2])), write)(file)
    table = read(path)
    assert_array_equal(table.values, VALUES)
    assert table.carried == {"code": CODES, "day": DAYS, "user_id": [2**62 + 1, 4, 9, 2]}


def test_parquet_in_batches_with_a_null_row(read, tmp_path, small_blocks):
    values = np.random.default_rng(0).random((120_000, 2), np.float32)
    values[-1] = np.nan
    pl.DataFrame(values).fill_nan(None).write_parquet(tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet")
    assert (table.n_batches, table.n_incomplete, table.values.dtype) == (5, 1, np.float32)
    assert_array_equal(table.values, values)


@pytest.mark.parametrize("dtype", [pl.List(pl.Float64), pl.Array(pl.Float64, 2)])
def test_column_of_vectors(read, tmp_path, dtype):
    frame = pl.DataFrame({"code": CODES, "v": pl.Series(VALUES.tolist(), dtype=dtype)})
    frame.write_parquet(tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet")
    assert table.features == ["v_1", "v_2"]
    assert_array_equal(table.values, VALUES)


def test_any_nan_is_a_missing_cell(read, tmp_path):
    signalling = np.array([0x7FF0_0000_0000_0001]).view(float)
    pl.DataFrame({"a": np.r_[signalling, 1.5, 4]}).write_ipc(tmp_path / "a.arrow")
    assert read(tmp_path / "a.arrow").missing == {"a": 1}


def test_parquet_with_features_in_rows(read, tmp_path):
    FRAME.drop("day").write_parquet(tmp_path / "a.parquet")
    table = read(tmp_path / "a.parquet", features_in_rows=True)
    assert (table.features, table.carried) == (CODES, {"code": ["a", "b"]})
    assert_array_equal(table.values, VALUES.T)


@pytest.mark.parametrize("dtype", ["<f8", ">f4", "u1", "?"])
@pytest.mark.parametrize("order", "CF")
def test_npy(read, tmp_path, dtype, order):
    values = np.array([[0, 9], [1, 3], [2, 0], [3, 1], [4, 7]], dtype, order=order)
    np.save(tmp_path / "a.npy", values)
    assert_array_equal(read(tmp_path / "a.npy").values, values)
    assert_array_equal(read(tmp_path / "a.npy", features_in_rows=True).values, values.T)
    assert read(tmp_path / "a.npy", labels=("1",)).carried == {"x1": values[:, 0].tolist()}


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}, {}]), "damaged"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.ones((0, 2)), "real numbers"),
        (np.array([[1, 2], [3, np.inf]]), "Sample 2 has infinity in column 2"),
    ],
)
def test_npy_that_is_no_table(read, tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(TableError, match=message):
        read(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.mtx", "a.mtx.gz", "packed"])
@pytest.mark.parametrize("sparse", [True, False])
def test_matrix_market(read, tmp_path, name, sparse, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_BYTES", 40)
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.coo_array(VALUES) if sparse else VALUES)
    content = (tmp_path / "a.mtx").read_bytes()
    content = content if name == "a.mtx" else gzip.compress(content)
    table = read(content, name=name, features_in_rows=True)
    assert_array_equal(table.values, VALUES.T)
    assert scipy.sparse.issparse(table.whole()) == sparse


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_matrix_market_that_an_editor_saved(read, tmp_path, encoding, end):
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.coo_array(VALUES))
    content = ("\n" + (tmp_path / "a.mtx").read_text()).replace("\n", end)
    assert_array_equal(read(content.encode(encoding)).values, VALUES)


@pytest.mark.parametrize("suffix", ["zip", "bz2", "xz"])
def test_packed_table_is_named_as_such(read, tmp_path, suffix):
    FRAME.to_pandas().to_csv(tmp_path / f"a.csv.{suffix}")
    with pytest.raises(TableError, match="Unpack it"):
        read(tmp_path / f"a.csv.{suffix}")


def test_matrix_that_claims_an_absurd_size(read):
    with pytest.raises(TableError, match="more memory"):
        read("%%MatrixMarket matrix coordinate real general\n9 9 1000000000000000\n1 1 1\n")


@pytest.mark.parametrize("form", ["xlsx", "parquet", "arrow", "npy", "mtx"])
def test_file_that_is_cut_short(read, tmp_path, form):
    path = tmp_path / f"whole.{form}"
    {
        "xlsx": FRAME.write_excel,
        "parquet": FRAME.write_parquet,
        "arrow": FRAME.write_ipc,
        "npy": lambda path: np.save(path, VALUES),
        "mtx": lambda path: scipy.io.mmwrite(path, VALUES),
    }[form](path)
    with pytest.raises(TableError, match="damaged"):
        read(path.read_bytes()[:-30], name=f"cut.{form}")


def test_workbook_stretched_by_a_stray_cell(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "stray.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", [1.5, 2])
        sheet.write("AN1000000", "x")
    with pytest.raises(TableError, match="only 3 cells hold anything"):
        read(tmp_path / "stray.xlsx")


def test_npy_whose_size_overflows(read, tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**10, 10**10)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(TableError, match="damaged"):
        read(tmp_path / "huge.npy")
