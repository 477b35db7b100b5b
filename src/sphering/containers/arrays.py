"""NumPy arrays, memory maps, and whatever NumPy can turn into one."""

import reprlib
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from sphering.containers.base import Container
from sphering.containers.checks import check_shape, check_type, swapped
from sphering.core.precision import DOUBLE, Array
from sphering.sources.dense.source import DenseSource


def open_data(data: Any, transposed: bool) -> Container:
    """Open an array, without a copy if it is one of NumPy's."""
    array = data if type(data) is np.ndarray and data.dtype.kind == "f" else as_array(data)
    array = swapped(array) if transposed else array
    if array.dtype.names:
        check_type(array.dtype)  # A record array has one axis, but that is not its trouble.
    check_shape(array.shape)
    check_type(array.dtype)
    return Container(rows=DenseSource.of_array(array), transposed=transposed)


def as_array(data: Any) -> Array:
    """Return `data` as a plain array, without a copy if it is one."""
    if isinstance(data, list | tuple) and data and np.ma.isMaskedArray(data[0]):
        data = np.ma.array(data)  # A plain conversion would uncover the masked cells.
    if isinstance(data, np.ma.MaskedArray) and data.dtype.names is None and data.mask.any():
        cell = tuple(map(int, np.unravel_index(data.mask.argmax(), data.shape)))
        place = f"row {cell[0]}, column {cell[1]}" if len(cell) == 2 else f"position {cell}"
        raise ValueError(
            f"X has a masked cell at {place}. Drop such rows with numpy.ma.compress_rows(X), or "
            "fill the cells."
        )
    if isinstance(data, Mapping):
        raise TypeError(
            f"X is a mapping with the keys {list(islice(data, 10))}. Pass the one that holds the "
            "rows, X[key], or pandas.DataFrame(X) if each is a column."
        )
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(
            "X's rows differ in length. Give each the same or, if X is a list of batches, pass "
            f"sphering.Batches(X). ({error})"
        ) from None
    if array.dtype.kind in "US" and array.ndim == 2 and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # One text cell made NumPy spell out the numbers.
    if array.dtype != object:
        return array
    if not array.ndim:
        fix = "sphering.Batches(X)" if callable(data) else "an array, a frame or sphering.Batches"
        raise TypeError(f"X has type {type(data).__name__}, which holds no rows. Pass {fix}.")
    return _as_numbers(array)


def _as_numbers(objects: Array) -> Array:
    """Convert Python objects, or name the first that is not a number."""
    try:
        return objects.astype(DOUBLE)
    except (TypeError, ValueError, OverflowError) as error:
        if objects.ndim == 1 and isinstance(objects[0], np.ndarray | list):
            raise ValueError(
                "X is one column with an array in each cell. Pass numpy.stack(list(X))."
            ) from None
        for cell, value in np.ndenumerate(objects):
            try:
                float(np.nan if value is None else value)
            except (TypeError, ValueError, OverflowError):
                place = f"row {cell[0]}" + "".join(f", column {j}" for j in cell[1:2])
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(
                    f"X has {reprlib.repr(value)} at {place}. Leave out the columns that are "
                    f"labels, or correct the cell. ({error})"
                ) from None
        raise
