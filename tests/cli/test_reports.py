from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_wine

import sphering


@pytest.fixture
def gaps(iris):
    """Iris with a tenth of its cells missing, also saved with names as gaps.csv."""
    X = np.where(np.random.default_rng(0).random(iris.shape) < 0.1, np.nan, iris)
    table = pl.DataFrame(X, list("abcd")).fill_nan(None)
    table.with_columns(name=np.array([f"flower {n}" for n in range(150)])).write_csv("gaps.csv")
    return X


def test_a_report_names_and_colours_rows(cli):
    facts = cli("pca iris.csv -k 2 --report r.html --color-by species --json").facts
    page = Path("r.html").read_text("utf-8")
    assert facts["written"] == {"report": "r.html"}
    assert "<h1>iris.csv</h1>" in page
    assert "The most extreme is row 132 (virginica)" in page


def test_rows_that_are_left_out_shift_no_name(cli, gaps):
    cli("whiten gaps.csv --missing drop --report r.html --color-by a")
    page = Path("r.html").read_text("utf-8")
    for number, row in enumerate(gaps):
        assert (f'"flower {number} ({row[0]:g})"' in page) == (not np.isnan(row).any())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--color-by species", "Add --report"),
        ("--report r.html --color-by kind", "Choose from 'species'"),
        ("--report iris.csv", "also an input"),
        ("--report -", "name of a file"),
    ],
)
def test_a_report_that_cannot_be_written_is_refused(cli, options, words):
    assert words in cli(f"pca iris.csv {options}", 2).err


def test_imputing_scores_every_row_as_the_library_does(cli, gaps):
    assert "Imputed" in cli("pca gaps.csv -k 2 --missing impute -o z.csv --model m.npz").out
    plain = sphering.PCA(2, missing="impute").fit_transform(gaps)
    np.testing.assert_allclose(pl.read_csv("z.csv").drop("name").to_numpy(), plain, atol=1e-9)
    assert sphering.load("m.npz").feature_names_in_.tolist() == list("abcd")
    assert cli("transform m.npz gaps.csv -o again.csv --json").facts["n_rows_left_out"] == 0
    assert Path("again.csv").read_text() == Path("z.csv").read_text()
    cli("transform m.npz gaps.csv --missing drop -o whole.csv")
    assert pl.read_csv("whole.csv")["PC1"].null_count() == np.isnan(gaps).any(axis=1).sum()
    assert cli("whiten gaps.csv --missing impute --json").facts["whiteness"] < 1e-9


def test_only_a_model_that_was_fitted_so_can_impute(cli, gaps):
    cli("pca gaps.csv --missing drop --model m.npz")
    assert "Fit it again" in cli("transform m.npz gaps.csv --missing impute -o z.csv", 2).err


def test_rules_pick_k_and_dominant_units_are_named(cli):
    wine = load_wine()
    pl.DataFrame(wine.data, wine.feature_names).write_csv("wine.csv")
    for rule, count in sphering.choose_components(wine.data, scale=True).items():
        assert cli(f"pca wine.csv --scale -k {rule} --json").facts["n_components"] == count
    assert "'proline' alone has 99.77%" in cli("pca wine.csv").out
    assert "Units" not in cli("pca wine.csv --scale").out
