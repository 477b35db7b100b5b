"""A row that has the shape of data is data, and the user has the last word on any row."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from sphering.files.tables import DataTable, ReadOptions, TableError

HEADER = "name,a,b,c"
VALUES = np.random.default_rng(0).integers(10, 999, (8, 3)) / 10
ROWS = [f"s{i}," + ",".join(map(str, row)) for i, row in enumerate(VALUES)]


def lines(*rows):
    return "\n".join(rows) + "\n"


@pytest.mark.parametrize("odd", ["s99,<0.1,<0.5,<0.2", "s99,low,high,none?", "blank,ND,ND,<1"])
@pytest.mark.parametrize("spacer", [(), ("",), ("x,,,",)])
@pytest.mark.parametrize("place", [0, 8])
def test_a_row_of_words_is_neither_header_nor_note(read, odd, spacer, place):
    content, line = (
        lines(HEADER, *ROWS[:place], *spacer, odd, *ROWS[place:]),
        2 + place + len(spacer),
    )
    with pytest.raises(TableError, match=f"line {line}, .* not a number.*--skip-rows {line}"):
        read(content)
    table = read(content, skip_rows=(str(line),))
    assert_array_equal(table.values[table.complete], VALUES)


@pytest.mark.parametrize("odd", ["s99,<0.1,<0.5,<0.2", "s99,low,high,odd", "x,ND,45.5,61.5"])
def test_a_first_row_of_words_that_may_be_a_sample(read, odd):
    with pytest.raises(TableError, match="may be names or data"):
        read(lines(odd, *ROWS))
    with pytest.raises(TableError, match=r"line 1, .* not a number"):
        read(lines(odd, *ROWS), header=False)
    assert read(lines(odd, *ROWS), header=True).n_rows == 8


@pytest.mark.parametrize(
    "row",
    [
        "United Arab Emirates,,,",
        "x,-,-,-",
        "Star Wars: A New Hope,,,",
        "#12,,,",
        "Total,,,",
    ],
)
@pytest.mark.parametrize("header", [(), (HEADER,)])
@pytest.mark.parametrize("place", [0, 8])
def test_a_row_without_values_keeps_its_place(read, row, header, place):
    table = read(lines(*header, *ROWS[:place], row, *ROWS[place:]))
    assert (table.skipped, np.flatnonzero(~table.complete).tolist()) == ([], [place])


def test_blank_rows_keep_their_place_where_there_are_no_labels(read):
    table = read("a,b\n,\n1,5\n,\n\n,\n2,3\n,\n,\n")
    assert_array_equal(table.complete, [False, True, False, False, True])
    assert table.notices == ["Left out: empty rows at the end, 8:9."]
    DataTable.check_missing(table)
    assert read("a,b\n1,5\n2,3\n,\n", keep_rows=("4",)).n_rows == 3


def test_blank_rows_do_not_hide_row_numbers(read):
    table = read("n,a\n1,5\n2,3\n,\n3,8\n4,1\n5,5\n")
    assert (table.labels, table.n_rows) == ({"n": "row numbers"}, 5)


def test_empty_lines_in_a_large_table_without_labels(read, small_blocks):
    values = np.random.default_rng(0).random((20_000, 2))
    assert_array_equal(read("".join(f"{a},{b}\n\n" for a, b in values)).values, values)


def test_what_is_left_out_is_named_and_can_be_kept(read):
    total = "Total," + ",".join(f"{x:.1f}" for x in VALUES.sum(axis=0))
    content = lines("Results", HEADER, ",(g),(m),(s)", *ROWS, total, "Note: x")
    (notice,) = read(content).notices
    assert all(f"line {x}" in notice for x in ["1 'Results'", "3 '(g)", "12 'Total", "13 'Note"])
    assert read(content, keep_rows=("12:13",)).carried["name"][-2:] == ["Total", "Note: x"]
    with pytest.raises(TableError, match="line 3, column 'a'"):
        read(content, keep_rows=("3",))


def test_a_first_row_that_is_kept_is_no_header(read):
    content = lines("nm,400,410,420", *ROWS)
    assert (read(content).n_rows, read(content, keep_rows=("1",)).n_rows) == (8, 9)


def test_any_row_can_be_skipped(read, tmp_path):
    content = lines("one,two,three,four", HEADER, *ROWS)
    table = read(content, skip_rows=("1,3-4", "10"))
    assert table.features == ["a", "b", "c"]
    assert_array_equal(table.values, VALUES[2:-1])
    turned = read(content, skip_rows=("1,3,c2",), features_in_rows=True)
    assert_array_equal(turned.values, VALUES[1:, 1:].T)
    pl.DataFrame(VALUES).write_parquet(tmp_path / "a.parquet")
    np.save(tmp_path / "a.npy", VALUES)
    for name in ("a.parquet", "a.npy"):
        table = read(tmp_path / name, skip_rows=("2:7",))
        assert_array_equal(table.values, VALUES[[0, 7]])
        assert_array_equal(table.whole(), VALUES[[0, 7]])


@pytest.mark.parametrize("entry", ["Total", "0", "5:2", "c3", ""])
def test_rows_are_given_by_number(entry):
    with pytest.raises(TableError, match=r"--skip-rows .* is not a line's number"):
        ReadOptions(skip_rows=(entry,))


def test_a_last_row_whose_separators_were_trimmed(read):
    assert read(lines(HEADER, *ROWS, "United Arab Emirates")).n_incomplete == 1
    with pytest.raises(TableError, match="line 10, column 'a'"):
        read(lines(HEADER, *ROWS, "s99,low,high"))
