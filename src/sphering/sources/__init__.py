"""Input of every kind, checked and offered to the solvers as a `Source`."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sphering.core import memory, progress
from sphering.core.moments import Moments
from sphering.sources.arrays import ArrayRows, as_array
from sphering.sources.base import Source
from sphering.sources.batches import Batches, Stream
from sphering.sources.checks import checked_weights, is_from, is_tensor, swapped
from sphering.sources.frame_libraries import as_frame
from sphering.sources.frames import frame_rows
from sphering.sources.summary import Summary


def as_source(data: Any, sample_weight: Any = None, sample_axis: int = 0) -> Source:
    """Return `data` as a source, without copying it. Samples lie along `sample_axis`, 0 or 1."""
    if type(data) is np.ndarray and data.dtype.kind == "f" and not sample_axis:
        source: Source = ArrayRows(data)
    elif is_batches(data):
        batches = data if isinstance(data, Batches) else Batches(data)
        open_batch = partial(as_source, sample_axis=sample_axis)
        return Stream(batches, open_batch, checked_weights(sample_weight, None))
    elif isinstance(data, Moments):
        if sample_weight is not None:
            raise ValueError("Moments cannot be weighted afterwards. Pass moments(X, weights).")
        return Summary(data)
    elif is_from(data, "dask.array", "Array") or is_from(
        data, "dask.dataframe", "DataFrame", "Series"
    ):
        from sphering.sources.lazy.rows import lazy_rows

        return lazy_rows(data, bool(sample_axis), sample_weight)
    else:
        source = _open(data, sample_axis)
    if sample_weight is not None:
        source.weights = checked_weights(sample_weight, source.n_rows)
    return source


def is_batches(data: Any) -> bool:
    """Tell whether `data` is opened as a stream."""
    return isinstance(data, Batches | Iterator) or is_from(data, "torch.utils.data", "DataLoader")


def _open(data: Any, sample_axis: int) -> Source:
    """Pick the kind of source. A kind that needs a library is imported once such data is seen."""
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        raise TypeError(f"X is the path or text {str(data)!r}. Read the file, and pass its data.")
    if not isinstance(data, np.ndarray | list | tuple):
        if is_from(data, "scipy.sparse", "sparray", "spmatrix"):
            from sphering.sources.sparse.rows import sparse_rows

            return sparse_rows(data, bool(sample_axis))
        if is_from(data, "h5py", "Dataset", "Group") and not data:
            raise ValueError("X's HDF5 file is closed. Make this call inside its `with` block.")
        if is_from(data, "h5py", "Dataset") or is_from(data, "zarr", "Array"):
            from sphering.sources.stored import StoredRows

            return StoredRows(data, bool(sample_axis))
        if is_from(data, "h5py", "Group") or is_from(data, "zarr", "Group"):
            names = sorted(data)
            raise TypeError(
                f"X is a file or group that holds {names[:10]}. Pass one array in it, such as "
                f"X[{names[0] if names else 'name'!r}]."
            )
        if is_tensor(data):
            from sphering.sources.tensors.hosted import open_tensor

            return open_tensor(data, bool(sample_axis))
        if (frame := as_frame(data)) is not None:
            return frame_rows(frame, bool(sample_axis))
    array = as_array(data)
    return ArrayRows(swapped(array) if sample_axis else array)


def zero_column(like: Any, sample_axis: int) -> Any:
    """Return one zero for each sample of `like`, which has no features, in its type and place."""
    if is_from(like, "dask.dataframe", "DataFrame"):
        return like.assign(zero=0.0)
    if is_from(like, "dask.array", "Array"):
        return like.sum(axis=1 - sample_axis)[:, None]
    count = np.shape(like)[sample_axis]
    if not is_tensor(like):
        return np.zeros((count, 1), np.asarray(like).dtype)
    from sphering.sources.tensors.devices import device_of

    device = device_of(like)
    return device.xp.zeros((count, 1), dtype=like.dtype, device=device.place)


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
    """
    source = as_source(X, sample_weight)
    require_square(source.layout.width)
    with progress.Work("Summing moments"):
        return source.moments(precise=True)


def require_square(width: int) -> None:
    """Refuse moments whose d × d matrices do not fit in memory."""
    memory.require(
        4 * 8 * width**2,
        f"Summing the moments of {width:,} columns",
        "Call fit with n_components set, on an array or on Batches(function).",
    )
