"""The one door for data. Each library has a file, which knows its types and no arithmetic."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from sphering.containers import arrays, batches, netcdf, unreadable
from sphering.containers.base import Container
from sphering.containers.checks import is_frame, is_from, is_tensor
from sphering.core.moments import Moments
from sphering.runtime import memory, progress
from sphering.sources.summarised import MomentsSource


def _instance_of(module: str, *classes: str) -> Callable[[Any], bool]:
    return lambda data: is_from(data, module, *classes)


# Each test, and the file whose `open_data(data, transposed)` opens what passes it. A file is
# imported once such data is seen, and no test imports its library.
_LIBRARIES: list[tuple[Callable[[Any], bool], str]] = [
    (is_frame, "frames"),
    (_instance_of("scipy.sparse", "sparray", "spmatrix"), "sparse"),
    (_instance_of("h5py", "Dataset", "Group"), "stored"),
    (_instance_of("zarr", "Array", "Group"), "stored"),
    (_instance_of("netCDF4", "Dataset"), "stored"),
    (netcdf.is_variable, "stored"),
    (is_tensor, "tensors"),
]


def open_data(data: Any, sample_axis: int = 0, sample_weight: Any = None) -> Container:
    """Open any input, without copying it. Samples lie along `sample_axis`, 0 or 1."""
    opened = _open(data, bool(sample_axis))
    return opened if sample_weight is None else opened.weighted(on_host(sample_weight))


def _open(data: Any, transposed: bool) -> Container:
    if isinstance(data, np.ndarray):
        return arrays.open_data(data, transposed)
    if isinstance(data, Container):
        return data
    if isinstance(data, Moments):
        return Container(rows=MomentsSource(data))
    if isinstance(data, str | os.PathLike):
        raise TypeError(f"X is the path or text {str(data)!r}. Read the file, and pass its data.")
    unreadable.refuse_known(data)
    # The parts of these three may be of any kind, so they come back to this door.
    if batches.is_batches(data):
        return batches.open_data(data, transposed, open_data)
    if _is_dask(data):
        return _library("dask").open_data(data, transposed, open_data)
    if is_from(data, "anndata", "AnnData"):
        return _library("anndata").open_data(data, transposed, open_data)
    name = next((name for matches, name in _LIBRARIES if matches(data)), "arrays")
    return _library(name).open_data(data, transposed)


def on_host(values: Any) -> Any:
    """Return a small tensor as a NumPy array, and anything else as it is."""
    return _library("tensors").to_numpy(values) if is_tensor(values) else values


def with_zero_column(like: Any, sample_axis: int) -> Any:
    """Return data that has no features with one of zeros, in its own form and type."""
    if hasattr(like, "assign"):  # A frame of pandas or of Dask.
        return like.T.assign(zero=0.0).T if sample_axis else like.assign(zero=0.0)
    if is_tensor(like):
        return _library("tensors").with_zero_column(like, sample_axis)
    values = like if _is_dask(like) else np.asarray(like)
    return values.sum(axis=1 - sample_axis, keepdims=True, dtype=values.dtype)


def moments(X: Any, sample_weight: Any = None) -> Moments:
    """Summarise the rows of X in one pass, in float64.

    Parameters
    ----------
    X : array-like of shape (n, d), or any other input that `fit` takes
    sample_weight : array-like of shape (n,), optional
        How many copies of each row to count.

    Returns
    -------
    Moments
        With `count`, `mean`, `covariance` and `correlation`. Add them up, and pass them to `fit`.

    Examples
    --------
    >>> import sphering
    >>> sphering.moments([[0, 1], [2, 3], [4, 2]]).correlation
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    data = open_data(X, 0, sample_weight)
    memory.require_moments(data.layout.width)
    with progress.Work("Summing moments"):
        return data.source.moments(precise=True)


def _is_dask(data: Any) -> bool:
    return is_from(data, "dask.array", "Array") or is_from(
        data, "dask.dataframe", "DataFrame", "Series"
    )


@cache
def _library(name: str) -> Any:
    return import_module(f"{__name__}.{name}")
