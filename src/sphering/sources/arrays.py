"""NumPy arrays, memory maps, and whatever NumPy can turn into one."""

import reprlib
from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from sphering.core.layout import Grain, Layout
from sphering.core.precision import DOUBLE, Array
from sphering.sources.checks import check_shape, check_type
from sphering.sources.overlap import is_overwritten
from sphering.sources.rows import ALL, SLAB_BYTES, Rows


class ArrayRows(Rows):
    """An array with its samples along the first axis, in any order and with any strides."""

    def __init__(self, array: Array, layout: Layout | None = None) -> None:
        shape, dtype = array.shape, array.dtype
        if len(shape) < 2 and dtype.names:
            check_type(dtype)  # A record array has one axis, but that is not its trouble.
        check_shape(shape)
        check_type(dtype)
        self.layout = layout or Layout(shape[1:], dtype, Grain.of(dtype))
        self.n_rows = shape[0]
        if len(shape) > 2:
            try:
                array = array.reshape(self.n_rows, self.layout.width, copy=False)
            except ValueError:
                self.slab = max(1, SLAB_BYTES // array[0].nbytes)
        self.array = array

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        if self.array.ndim == 2:
            return self.array[rows, columns]
        samples = self.array[rows]
        if columns == ALL:
            return samples.reshape(len(samples), -1)
        places = np.unravel_index(np.arange(*columns.indices(self.layout.width)), self.layout.shape)
        index: Any = (ALL, *places)
        return samples[index]

    def is_overwritten_by(self, out: Any, first_row: int = 0) -> bool:
        return is_overwritten(self.array, out, first_row)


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
