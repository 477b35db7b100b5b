"""A first row of numbers is read as names or as data or, where it could be either, not at all."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sphering.files.tables import TableError

LINES = ["HeLa", "Jurkat", "MCF7", "Vero", "CHO", "Raji"]
MIXED = np.array([[98.2, 75.1, 20.4], [61.5, 88.3, 9.75], [87.4, 42.6, 51.9]] * 2)
RISING = np.sort(MIXED)


def text(first, values=MIXED, labels=LINES):
    rows = np.column_stack([labels, values] if labels else [values]).astype(str)
    return "\n".join([first, *map(",".join, rows)])


@pytest.mark.parametrize("values", [MIXED, RISING])
@pytest.mark.parametrize(
    "header", ["line,405,532,640", "nm,400,410,420", "sample,0.1,1,10", "Line,2001,2005,2010"]
)
def test_numbers_that_cannot_be_data_are_names(read, header, values):
    table = read(text(header, values))
    assert table.features == header.split(",")[1:]
    assert_array_equal(table.values, values)


def test_the_names_that_pandas_makes_up(read):
    values = np.random.default_rng(0).normal(size=(6, 3))
    assert read(text("0,1,2", values, labels=None)).features == ["0", "1", "2"]
    assert read(text(",0,1,2", values.round() + 1, [*"012345"])).features == ["0", "1", "2"]


@pytest.mark.parametrize("first", ["3,4,5", "5,4,3", "2,3,4", "1,2,4", "1,3,5"])
@pytest.mark.parametrize("n", [2, 5, 40])
def test_answers_that_happen_to_climb_are_data(read, first, n):
    answers = np.random.default_rng(0).integers(1, 6, (n, 3))
    assert read(text(first, answers, labels=None)).n_rows == n + 1


def test_an_outlier_is_data(read):
    assert read(text("China,9000.5,4100.2,7300.1")).n_rows == 7


def test_names_of_a_model_among_the_rows_are_data(read):
    content = "4,4,5\n2,2,1\n3,1,2\n5,3,3\n"
    assert read(content, expected=("1", "2", "3")).n_rows == 4


@pytest.mark.parametrize(
    "content",
    [
        text("Caco,15.5,52.3,81.7", RISING),
        text("Caco,52.3,15.5,81.7"),
        text("Caco,0,0,0"),
        text("Vero,0.1,1,10"),
        text("MCF10,5,20,70"),
        text("15.5,52.3,81.7", labels=None),
    ],
)
def test_a_row_like_the_rest_is_data(read, content):
    assert read(content).n_rows == 7


@pytest.mark.parametrize(
    "content",
    [
        *(text(first, RISING) for first in ["Line,5,30,70", "gene,101,305,202"]),
        *(
            text(first)
            for first in ["OD600,0.1,1,10", "cell,0,5,20", "Line,10,1,0.1", "Caco,10,20,30"]
        ),
        text("Plot,12.5,37.5,45.5", labels=["P1", "P2", "P3", "P4", "P5", "P6"]),
        text("0.1,1,10", labels=None),
        text(",52.3,15.5", labels=None),
        text("1,2,3", np.random.default_rng(0).integers(1, 6, (6, 3)), labels=None),
    ],
)
def test_doubt_is_put_to_the_user(read, content):
    with pytest.raises(TableError, match=r"may be names or data.*--header or --no-header"):
        read(content)
    assert read(content, header=True).n_rows == 6
    assert read(content, header=False).n_rows == 7


def test_the_highest_of_some_rising_curves_is_not_a_header(read):
    curves = np.random.default_rng(0).random((7, 12)).cumsum(axis=1)
    with pytest.raises(TableError, match="may be names or data"):
        read(text(",".join(map(str, 100 * curves[0])), curves[1:], labels=None))
