"""A row, or a turned column, that only sums up others is not a sample."""

import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from sphering.files.tables import TableError

VALUES = np.random.default_rng(0).integers(300, 9000, (8, 3))
ROWS = [(f"s{i}", row) for i, row in enumerate(VALUES)]
SUMS, MEANS = VALUES.sum(axis=0), VALUES.mean(axis=0).round().astype(int)
EAST, WEST = VALUES[:3].sum(axis=0), VALUES[3:].sum(axis=0)

FORMS = {
    "last": [*ROWS, ("Total", SUMS)],
    "first": [("Total", SUMS), *ROWS],
    "mean first": [("Average", MEANS), *ROWS],
    "by any name": [*ROWS, ("All", SUMS)],
    "sum and mean": [*ROWS, ("Sum", SUMS), ("Mean", MEANS)],
    "by any name, first": [("World", SUMS), *ROWS],
    "with a remark": [*ROWS, ("Total (all towns)", SUMS)],
    "subtotals": [*ROWS[:3], ("Subtotal", EAST), *ROWS[3:], ("Subtotal", WEST)],
    "pivot table": [
        *(*ROWS[:3], ("East Total", EAST), *ROWS[3:], ("West Total", WEST)),
        *(("Grand Total", SUMS), ("Mean", MEANS)),
    ],
}


def text(rows, turned=False, spec="d"):
    cells = [["name", "a", "b", "c"], *([name, *(f'"{x:{spec}}"' for x in r)] for name, r in rows)]
    return "\n".join(map(",".join, zip(*cells, strict=True) if turned else cells))


@pytest.mark.parametrize("spec", ["d", ",d"])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_form_equals_its_clean_twin(read, form, turned, spec):
    table = read(text(FORMS[form], turned, spec), features_in_rows=turned)
    assert_array_equal(table.values, VALUES)
    expected = [name for name, _ in FORMS[form] if name not in dict(ROWS)]
    assert all(map(str.startswith, table.skipped, expected))
    assert len(table.skipped) == len(expected)


@pytest.mark.parametrize("place", [0, 4, 8])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", ["Total knee replacement", "Mean Girls", "Average income", "Mean"])
def test_a_sample_called_total_is_kept(read, name, turned, place):
    rows = [*ROWS[:place], (name, MEANS + 20), *ROWS[place:]]
    assert read(text(rows, turned, ",d"), features_in_rows=turned).n_rows == 9


@pytest.mark.parametrize("place", [0, 3])
def test_totals_on_both_sides_of_a_turned_table(read, tmp_path, place):
    frame = pl.DataFrame(dict(FORMS["last"]))
    frame = pl.concat([frame[:place], frame.sum(), frame[place:]])
    names = pl.Series("gene", [*"abc"[:place], "Total", *"abc"[place:]])
    frame.insert_column(0, names).write_csv(tmp_path / "both.csv")
    assert_array_equal(read(tmp_path / "both.csv", features_in_rows=True).values, VALUES)


def test_subtotals_across_blocks(read, small_blocks):
    groups = np.random.default_rng(0).integers(0, 99, (3, 9000, 3))
    rows = [row for g in groups for row in [*(("x", x) for x in g), ("Total", g.sum(axis=0))]]
    assert_array_equal(read(text(rows)).values, groups.reshape(-1, 3))


@pytest.mark.parametrize("name", ["Average", "Mean", "Total"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_category_is_kept(read, name, place):
    names = ["Poor", "Good"]
    names.insert(place, name)
    values = np.random.default_rng(0).normal([170, 70], [2, 1], (90, 2)).round(1)
    rows = [f"{a},{b},{names[i // 30]}" for i, (a, b) in enumerate(values)]
    assert_array_equal(read("\n".join(["height,weight,fitness", *rows])).values, values)


@pytest.mark.parametrize("name", ["Mean Girls", "Average income"])
def test_a_longer_name_is_no_mean_even_if_it_agrees(read, name):
    assert read(text([*ROWS, (name, MEANS)])).n_rows == 9


@pytest.mark.parametrize(
    ("cell", "n_rows"), [("2.7", 6), ("2.75", 6), ("2.750", 6), ("2.70", 7), ("2.9", 7)]
)
def test_a_mean_agrees_to_the_digits_written(read, cell, n_rows):
    rows = ["a,1,20.5,900", "b,2,70,130", "c,4,33,20", "d,4,12.5,7", "e,1.5,90,610", "f,4,14,133"]
    content = "\n".join(["name,x,y,z", *rows, f"Mean,{cell},40.0,300.0"])
    assert read(content).n_rows == n_rows


DOUBTS = {
    "disagrees": [("Total", SUMS * [1, 1, 2])],
    "is off by one": [("Total", SUMS + np.array([0, 0, 1]))],
    "is nearly the sum": [("World", SUMS + 2)],
    "has the label of a sample": [("s3", SUMS)],
    "statistics": [("Min", VALUES.min(axis=0)), ("Mean", MEANS), ("SD", [2500, 2400, 2600])],
}


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubt_is_a_question_with_two_answers(read, doubt, turned):
    content = text([*ROWS, *DOUBTS[doubt]], turned)
    with pytest.raises(TableError, match="may be data or a summary") as caught:
        read(content, features_in_rows=turned)
    keep, skip = re.findall(r"-rows ([c0-9:,]+)", str(caught.value))
    assert read(content, features_in_rows=turned, keep_rows=(keep,)).n_rows == 8 + len(
        DOUBTS[doubt]
    )
    assert_array_equal(read(content, features_in_rows=turned, skip_rows=(skip,)).values, VALUES)


def test_statistics_under_a_mean_are_a_question(read):
    content = text([*ROWS, ("Mean", MEANS), ("SD", [2500, 2400, 2600])])
    with pytest.raises(TableError, match="--skip-rows 11"):
        read(content)
    assert_array_equal(read(content, skip_rows=("11",)).values, VALUES)


def test_agreement_that_may_be_chance_is_a_question(read):
    with pytest.raises(TableError, match="--keep-rows 6"):
        read("grade,a,b\nPoor,1,2\nFair,2,2\nGood,4,3\nBest,5,5\nAverage,3,3\n")


def test_one_wrong_subtotal_puts_them_all_in_doubt(read):
    rows = [*ROWS[:3], ("Subtotal", 2 * EAST), *ROWS[3:], ("Subtotal", WEST)]
    with pytest.raises(TableError, match="--skip-rows 5,11"):
        read(text(rows))


@pytest.mark.parametrize("name", ["SE", "Max", "N"])
def test_a_last_row_with_the_name_of_a_statistic_is_data(read, name):
    rows = [*ROWS[:-1], (name, VALUES[-1])]
    assert read(text(rows)).n_rows == read(text([*rows, ("Total", SUMS)])).n_rows == 8


def test_sums_below_a_table_without_labels(read):
    content = "\n".join(["a,b,c", *(",".join(map(str, row)) for row in [*VALUES, SUMS])])
    assert_array_equal(read(content).values, VALUES)


def test_a_total_under_a_column_of_years(read, small_blocks):
    values = np.random.default_rng(0).integers(1, 3000, (40_000, 3))
    rows = [",".join(map(str, row)) for row in [*values, ["Total", *values.sum(axis=0)[1:]]]]
    assert_array_equal(read("\n".join(["year,a,b", *rows, "Source: x"])).values, values)


def test_a_series_that_doubles_has_no_total(read):
    assert read("a,b\n" + "".join(f"{2**k},{0.3 * 2**k}\n" for k in range(12))).n_rows == 12


@pytest.mark.parametrize(
    "content",
    ["k,a,b\nx,1,2\ny,3,1\nz,2,2\nw,4,4\nTotal,10,9", "k,a\nx,10\ny,35\nz,22\nw,61\nTotal,128"],
)
def test_the_total_of_a_small_table(read, content):
    assert read(content).n_rows == 4


def test_a_mean_with_a_row_number_is_a_question(read):
    rows = [[i, "x", *row] for i, row in enumerate(VALUES)] + [[8, "Mean", *VALUES.mean(axis=0)]]
    content = "\n".join([",kind,a,b,c", *(",".join(map(str, row)) for row in rows)])
    with pytest.raises(TableError, match="--skip-rows 10"):
        read(content)


@pytest.mark.parametrize("name", ["Total", "Mean"])
def test_a_category_among_nearly_constant_rows(read, name):
    rows = ["x,6,8", "x,8,6", "x,5,9", "x,9,5", *["x,7,7", f"{name},7,7"] * 30]
    assert read("\n".join(["kind,a,b", *rows])).n_rows == 64
