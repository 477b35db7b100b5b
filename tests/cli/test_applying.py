from datetime import datetime, time, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose

import sphering
from sphering.core.whitening import METHODS
from sphering.files import model_file

MIXED = """\
,mass,kind,height,code,age
5,61.5,'=A1,1.72,007,30.0
3,80.25,"b, c",1.8,012,0.0
9,,NA,,100,
1,55.0,Köln,1.61,007,-4.5
8,72.5,e,1.95,345,12.0
2,90.0,f,1.66,012,71.0
"""


@pytest.mark.parametrize("form", ["csv", "tsv", "xlsx", "parquet", "arrow"])
@pytest.mark.parametrize("fit", [*(f"whiten --method {m}" for m in METHODS), "pca --scale"])
def test_round_trip_gives_back_the_text(cli, fit, form):
    Path("data.csv").write_text(MIXED)
    cli(f"{fit} data.csv -o white.{form} --model model.npz")
    assert cli(f"inverse model.npz white.{form} -o -").out == MIXED


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1.5,2.0,a\n3.0,1.0,b\n2.0,7.5,c\n", ""),
        ("gene,s1,s2,s3\ng1,1.5,2.0,3.0\ng2,4.0,9.0,6.0\n", "--features-in-rows"),
        ("1.5,2.0,7.0\n4.0,9.0,6.0\n", "--features-in-rows"),
        ("7,3,12\n1.0,5.0,2.0\n4.0,4.0,9.0\n", "--header"),
    ],
)
@pytest.mark.parametrize("command", ["pca", "whiten"])
def test_round_trip_gives_back_the_layout(cli, command, text, options):
    Path("data.csv").write_text(text)
    cli(f"{command} data.csv {options} -o white.csv --model model.npz")
    assert cli("inverse model.npz white.csv -o -").out == text


# A sheet ends at its last filled cell, so it cannot end in an empty row.
@pytest.mark.parametrize(
    ("form", "row"), [("csv", 0), ("csv", 2), ("csv", 5), ("npy", 5), ("xlsx", 0), ("xlsx", 2)]
)
@pytest.mark.parametrize("k", [1, 2])
def test_empty_row_with_no_label_keeps_its_place(cli, form, k, row):
    rows = ["1.5,2", "3,1", "2,7", "8,3", "4,4"]
    rows.insert(row, "NA,3")
    Path("data.csv").write_text("\n".join(["a,b", *rows]))
    cli(f"pca data.csv -k {k} -o scores.{form} --model model.npz")
    cli(f"inverse model.npz scores.{form} -o back.npy")
    assert np.isnan(np.load("back.npy")[:, 0]).tolist() == [i == row for i in range(6)]


def test_full_precision_survives(cli):
    X = np.random.default_rng(0).normal(size=(2000, 3)) * [1e-9, 1, 1e9] + [0, 1e8, 0]
    np.save("data.npy", X)
    cli("whiten data.npy --method zca-cor -o white.csv --model model.npz")
    cli("inverse model.npz white.csv -o back.npy")
    assert (np.abs(np.load("back.npy") - X) <= 2e-12 * X.std(0) + 1e-15 * np.abs(X)).all()


def test_transform_finds_columns_by_name(cli):
    cli("pca iris.csv -k 2 -o scores.csv --model model.npz")
    table = pl.read_csv("iris.csv").with_columns(extra=pl.lit("1.50"))
    table.select(table.columns[::-1]).head(1).write_csv("new.csv")
    cli("transform model.npz new.csv -o new-scores.csv")
    scores = pl.read_csv("new-scores.csv", infer_schema=False)
    assert scores.row(0)[:2] == ("1.50", "setosa")
    assert_allclose(np.array(scores.row(0)[2:], float), pl.read_csv("scores.csv").row(0)[1:])


def test_transform_of_renamed_columns(cli):
    expected = cli("pca iris.csv -o - --model model.npz").out
    pl.read_csv("iris.csv").rename({"sepal_width": "width"}).write_csv("new.csv")
    assert "lacks the model's 'sepal_width'" in cli("transform model.npz new.csv -o -", 2).err
    assert cli("transform model.npz new.csv --columns 1:4 -o -").out == expected


def test_transform_without_names_goes_by_position(cli, iris):
    cli("pca iris.csv -o scores.npy --model model.npz")
    np.savetxt("new.txt", iris)
    cli("transform model.npz new.txt -o new.npy")
    assert_allclose(np.load("new.npy"), np.load("scores.npy"), atol=1e-12)
    np.savetxt("new.txt", iris[:, :3])
    assert "has 3 features, and the model takes 4" in cli("transform model.npz new.txt -o -", 2).err


def test_inverse_takes_reordered_or_renamed_scores_but_not_some(cli):
    cli("pca iris.csv -o scores.csv --model model.npz")
    scores = pl.read_csv("scores.csv")
    for changed in (scores.select(scores.columns[::-1]), scores.rename(str.lower)):
        changed.write_csv("changed.csv")
        assert cli("inverse model.npz changed.csv -o -").out == Path("iris.csv").read_text()
    scores.drop("PC2").write_csv("changed.csv")
    assert "lacks the model's 'PC2'" in cli("inverse model.npz changed.csv -o -", 2).err


@pytest.mark.parametrize("axis", [0, 1])
def test_model_saved_from_python(cli, iris, axis):
    estimator = sphering.Whitener(sample_axis=axis).fit(iris.T if axis else iris)
    estimator.save("model.npz")
    cli("transform model.npz iris.csv -o white.npy")
    assert_allclose(np.load("white.npy"), sphering.Whitener().fit_transform(iris), atol=1e-10)
    cli("inverse model.npz white.npy -o back.npy")
    assert_allclose(np.load("back.npy"), iris.T if axis else iris)


def test_model_with_damaged_notes(cli):
    cli("pca iris.csv --model model.npz")
    model, notes = model_file.load("model.npz")
    notes["table"]["features"].pop()
    model_file.save(model, "model.npz", notes)
    assert "damaged" in cli("transform model.npz iris.csv -o -", 2).err


def test_label_with_the_name_of_a_score_comes_back(cli):
    text = "a,PC1,b\n1.5,x,2.0\n3.0,y,1.0\n2.0,z,7.5\n"
    Path("data.csv").write_text(text)
    cli("pca data.csv -o scores.csv --model model.npz")
    assert cli("inverse model.npz scores.csv -o -").out == text


def test_inverse_refuses_the_data_in_place_of_its_scores(cli):
    cli("pca iris.csv --model model.npz")
    assert "has the columns of the data" in cli("inverse model.npz iris.csv -o -", 2).err


def test_inverse_does_not_shorten_values_of_full_precision(cli):
    X = np.random.default_rng(0).uniform(0, 1e-4, (2000, 2))
    X[0, 0] = 1e9
    np.save("data.npy", X)
    cli("whiten data.npy -o white.npy --model model.npz")
    cli("inverse model.npz white.npy -o back.npy")
    expected = sphering.load("model.npz").inverse_transform(np.load("white.npy"))
    assert_allclose(np.load("back.npy"), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("command", "shape"), [("whiten", (40, 3, 2)), ("pca", (40, 6))])
def test_stack_of_samples_keeps_its_shape(cli, command, shape):
    X = np.random.default_rng(0).normal(size=(40, 3, 2))
    np.save("data.npy", X)
    cli(f"{command} data.npy -o white.npy --model model.npz")
    cli("inverse model.npz white.npy -o back.npy")
    assert np.load("white.npy").shape == shape
    assert_allclose(np.load("back.npy"), X, atol=1e-12)


def test_labels_of_a_workbook_keep_their_types(cli, iris):
    book = openpyxl.Workbook()
    book.active.append(["id", "day", "time", "moment", "span", "lap", "flag", "code", "a", "b"])
    for i, row in enumerate(iris[:9, :2].tolist()):
        times = [datetime(2024, 3, 1 + i), time(3, i), datetime(2024, 3, 1, i)]
        spans = [timedelta(hours=6 * i - 6), timedelta(minutes=i, seconds=1.5)]
        book.active.append([7 * i, *times, *spans, i > 3, f"0{i}", *row])
    book.save("data.xlsx")
    cli("whiten data.xlsx -o white.xlsx")
    cli("pca data.xlsx -o scores.csv --model model.npz")
    cli("inverse model.npz scores.csv -o back.xlsx")
    for name in ("white.xlsx", "back.xlsx"):
        rows = openpyxl.load_workbook(name).active.values
        for row, expected in zip(rows, book.active.values, strict=True):
            assert [(x, type(x)) for x in row[:8]] == [(x, type(x)) for x in expected[:8]]
