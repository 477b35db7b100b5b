"""`out` on the memory of X, whatever X is wrapped in."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from sphering import Batches, Whitener
from tests.data import correlated

X = correlated(400, 8)
WHITENER = Whitener().fit(X)
WHITE = WHITENER.transform(X)


def columns(array):
    return {f"c{j}": column for j, column in enumerate(array.T)}


WRAPPERS = {
    "pandas": lambda X: pd.DataFrame(X, copy=False),
    "pandas by columns": lambda X: pd.DataFrame(columns(X), copy=False),
    "polars": lambda X: pl.DataFrame(columns(X)),
    "arrow chunks": lambda X: pa.concat_tables(pa.table(columns(x)) for x in np.split(X, 2)),
    "list": lambda X: Batches(np.split(X, 8)),
    "function": lambda X: Batches(lambda: np.split(X, 8)),
    "generator": lambda X: iter(np.split(X, 8)),
}


@pytest.fixture(autouse=True)
def large(tune):
    tune(slab_bytes=64)
    tune(frame_fetch_rows=128)
    tune(max_stored_bytes=4000)


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_own_rows_are_replaced_and_others_are_refused(wrap):
    room = np.asfortranarray(X)
    with pytest.raises(ValueError, match="overlaps other rows"):
        WHITENER.transform(wrap(room), out=room[::-1])
    assert_array_equal(room, X)
    assert_allclose(WHITENER.transform(wrap(room), out=room), WHITE, atol=1e-12)


@pytest.mark.parametrize("kind", sorted(WRAPPERS.keys() - {"generator"}))
def test_a_bad_cell_costs_nothing(kind):
    room = np.asfortranarray(X)
    room[399, 2] = np.inf
    with pytest.raises(ValueError, match="infinity"):
        WHITENER.transform(WRAPPERS[kind](room), out=room)
    assert_array_equal(room[:399], X[:399])


def test_a_late_batch_is_refused_before_it_is_overwritten():
    room = X.copy()
    with pytest.raises(ValueError, match=r"batch 1.*overlaps"):
        WHITENER.transform(Batches([X[:200], room[:200]]), out=room)
    assert_array_equal(room, X)


def test_two_maps_of_one_file(tmp_path):
    np.save(tmp_path / "X.npy", X)
    given, out = (np.load(tmp_path / "X.npy", mmap_mode=mode) for mode in ("r", "r+"))
    with pytest.raises(ValueError, match="overlaps other rows"):
        WHITENER.transform(given[::-1], out=out)
    WHITENER.transform(given[:200], out=out[200:])
    WHITENER.transform(given[:200], out=out[:200])
    assert_allclose(given, np.tile(WHITE[:200], (2, 1)), atol=1e-12)


@pytest.mark.parametrize("kind", ["delayed", "frame", "zarr"])
def test_dask_reads_every_row_before_one_is_written(kind):
    room = zarr.array(X, chunks=(50, 8)) if kind == "zarr" else X.copy()
    if kind == "zarr":
        lazy = da.from_zarr(room)[::-1]
    elif kind == "frame":
        lazy = dd.from_pandas(pd.DataFrame(room[::-1], copy=False), npartitions=8, sort=False)
    else:
        lazy = da.from_delayed(dask.delayed(room), X.shape, X.dtype).rechunk((50, 8))[::-1]
    assert_allclose(WHITENER.transform(lazy, out=room)[:], WHITE[::-1], atol=1e-12)
