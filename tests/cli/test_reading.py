"""New rows are read as the model's table was, and the user is told what is left out."""

from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose

import sphering
from sphering.files import model_file

RATES = [(16.0, 3), (2.5, 8), (40.1, 1), (7.25, 4), (33.0, 9)]


def scores(cli, data, options=""):
    cli(f"transform model.npz {data} {options} -o new.npy")
    return np.load("new.npy")


@pytest.fixture
def rates(cli):
    """The same rates with % signs, in a workbook that shows them so, as 0.16, and as 16."""
    for name, cell in [("signs", "{}%".format), ("fractions", lambda x: x / 100), ("bare", str)]:
        Path(f"{name}.csv").write_text("rate,n\n" + "".join(f"{cell(x)},{n}\n" for x, n in RATES))
    book = openpyxl.Workbook()
    for row in [("rate", "n"), *((x / 100, n) for x, n in RATES)]:
        book.active.append(row)
    for cell in book.active["A"][1:]:
        cell.number_format = "0.0%"
    book.save("shown.xlsx")


@pytest.mark.parametrize("fitted", ["signs.csv", "shown.xlsx", "fractions.csv"])
def test_percentages_are_the_same_in_every_form(cli, rates, fitted):
    cli(f"pca {fitted} --scale -o scores.npy --model model.npz")
    for data in ("signs.csv", "shown.xlsx", "fractions.csv"):
        assert_allclose(scores(cli, data), np.load("scores.npy"), atol=1e-12)


@pytest.mark.parametrize("percent", ["signs.csv", "shown.xlsx"])
def test_16_is_not_mixed_with_16_percent(cli, rates, percent):
    for fitted, data in [("bare.csv", percent), (percent, "bare.csv")]:
        cli(f"pca {fitted} --model model.npz")
        assert "Only one of them is in percent" in cli(f"transform model.npz {data} -o -", 2).err
        assert scores(cli, fitted).shape == (5, 2)


def test_a_model_that_read_16_percent_as_16(cli, rates):
    cli("pca bare.csv -o scores.npy --model model.npz")
    model, notes = model_file.load("model.npz")
    del notes["table"]["percent"], notes["table"]["decimal_marks"]
    model_file.save(model, "model.npz", notes)
    assert "remove the signs" in cli("transform model.npz signs.csv -o -", 2).err
    assert "in percent" in cli("transform model.npz shown.xlsx -o -", 2).err
    assert_allclose(scores(cli, "bare.csv"), np.load("scores.npy"))


@pytest.mark.parametrize("first", ["10,20,30", "100,200,300", "1,2,3"])
def test_new_rows_for_a_model_without_a_header(cli, iris, first):
    np.savetxt("data.csv", iris[:, :3], "%g", ",")
    cli("pca data.csv --model model.npz")
    Path("new.csv").write_text(f"{first}\n" + Path("data.csv").read_text())
    expected = sphering.load("model.npz").transform(np.loadtxt("new.csv", delimiter=","))
    assert_allclose(scores(cli, "new.csv"), expected)


@pytest.mark.parametrize(
    ("fitted", "options", "new", "value"),
    [
        ("a\tb\n1,5\t2\n900\t7\n40\t1\n", "", "a\tb\n1.250\t3\n", 1250),
        ("a\tb\n1,5\t2\n900\t7\n40\t1\n", "", "a\tb\n1,250\t3\n", 1.25),
        ("a;b\n1,500;2\n900;7\n40;1\n", "--decimal .", "a;b\n1,250;3\n", 1250),
        ("a\tb\n1,5\t2\n900\t7\n40\t1\n", "", "a\tb\n1.250\t3.5\n", 1.25),
        ("a;b\n1,5;2\n900;7\n40;1\n", "", "a,b\n1.250,3\n", 1.25),
    ],
)
def test_the_models_decimal_mark_decides_where_no_cell_does(cli, fitted, options, new, value):
    Path("data.csv").write_text(fitted)
    Path("new.csv").write_text(new)
    cli(f"pca data.csv {options} --model model.npz")
    restored = sphering.load("model.npz").inverse_transform(scores(cli, "new.csv"))
    assert np.asarray(restored)[0, 0] == pytest.approx(value)


def test_a_total_is_named_and_can_be_kept_through_a_round_trip(cli, iris):
    total = ",".join(f"{x:.1f}" for x in iris.sum(axis=0)) + ",Total\n"
    Path("data.csv").write_text(Path("iris.csv").read_text() + total)
    result = cli("pca data.csv --json")
    assert result.facts["n_rows"] == 150
    assert "line 152 '876.5 458.6 563.7 179.9 Total'" in result.err
    assert "--keep-rows 152" in result.err
    cli("pca data.csv --keep-rows 152 -o scores.csv --model model.npz")
    assert cli("inverse model.npz scores.csv -o -").out == Path("data.csv").read_text()
    assert cli("pca data.csv --skip-rows 2:51,152 --json").facts["n_rows"] == 100


def test_a_formula_stays_text_and_comes_back(cli):
    frame = pl.DataFrame({"=kind": ["=1+1", "-5", "'=A1"], "=a": [1.5, 3, 2], "b": [2.0, 1, 7]})
    frame.write_parquet("data.parquet")
    cli("whiten data.parquet -o white.csv --model model.npz")
    written = pl.read_csv("white.csv")
    assert written["'=kind"].to_list() == ["'=1+1", "-5", "''=A1"]
    cli("inverse model.npz white.csv -o back.parquet")
    assert pl.read_parquet("back.parquet").equals(frame)
