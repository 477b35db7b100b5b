"""Every kind of input, as a function from a NumPy array to the same data of that kind."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import sphering


def named(X):
    return {f"c{j}": np.ascontiguousarray(column) for j, column in enumerate(X.T)}


def strided(X, folder):
    room = np.zeros((2 * len(X), 3 * X.shape[1]), X.dtype)
    room[::-2, ::3] = X
    view = room[::-2, ::3]
    view.flags.writeable = False
    return view


def memory_map(X, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, X)
    return np.load(path, mmap_mode="r")


# Each takes the array and an empty folder.
KINDS = {
    "array": lambda X, folder: X,
    "fortran": lambda X, folder: np.asfortranarray(X),
    "strided": strided,
    "memory map": memory_map,
    "pandas": lambda X, folder: pd.DataFrame(X),
    "polars": lambda X, folder: pl.DataFrame(named(X)),
    "arrow": lambda X, folder: pa.table(named(X)),
    "batches": lambda X, folder: sphering.Batches(lambda: np.array_split(X, 3)),
}


def to_numpy(result):
    """Return what a transform gave as an array."""
    return np.asarray(result)
