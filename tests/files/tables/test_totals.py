"""A row, or a turned column, that only sums up others is not a sample."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

VALUES = np.random.default_rng(0).integers(300, 9000, (8, 3))
ROWS = [(f"s{i}", row) for i, row in enumerate(VALUES)]
SUMS, MEANS = VALUES.sum(axis=0), VALUES.mean(axis=0).round().astype(int)
EAST, WEST = VALUES[:3].sum(axis=0), VALUES[3:].sum(axis=0)

FORMS = {
    "last": [*ROWS, ("Total", SUMS)],
    "first": [("Total", SUMS), *ROWS],
    "mean first": [("Average", MEANS), *ROWS],
    "by any name": [*ROWS, ("All", SUMS)],
    "with statistics": [*ROWS, ("Sum", SUMS), ("Mean", MEANS), ("Min", VALUES.min(axis=0))],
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
def test_a_sample_called_total_is_kept(read, turned, place):
    rows = [*ROWS[:place], ("Total Recall", [1990, 113, 7]), *ROWS[place:]]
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
