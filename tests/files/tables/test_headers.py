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
    "header",
    ["cell,0.1,1,10", "OD600,0.1,1,10", "Line,10,1,0.1", "cell,0,5,20", "line,405,532,640"],
)
def test_doses_and_wavelengths_are_names(read, header, values):
    table = read(text(header, values))
    assert table.features == header.split(",")[1:]
    assert_array_equal(table.values, values)


@pytest.mark.parametrize("labels", [list("157932"), ["P1", "P2", "P3", "P4", "P5", "P6"]])
def test_a_word_over_numbered_rows_is_a_name(read, labels):
    assert read(text("Plot,12.5,37.5,45.5", labels=labels)).features[-1] == "45.5"


def test_an_empty_first_cell_above_measurements_may_be_a_gap(read):
    content = text(",52.3,15.5", labels=None)
    with pytest.raises(TableError, match="may be names or data"):
        read(content)
    assert read(content, header=False).missing == {"x1": 1}
    assert read(text(",52.3,15.5", labels=None, values=np.sort(MIXED, 0) + np.c_[:6])).has_header


def test_doses_without_labels(read):
    assert read(text("0.1,1,10", labels=None)).features == ["0.1", "1", "10"]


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


@pytest.mark.parametrize("first", ["Line,5,30,70", "gene,101,305,202"])
def test_doubt_is_put_to_the_user(read, first):
    with pytest.raises(TableError, match=r"may be names or data.*--header or --no-header"):
        read(text(first, RISING))
    assert read(text(first, RISING), header=True).n_rows == 6
    assert read(text(first, RISING), header=False).n_rows == 7
