"""NumPy arrays, memory maps, and whatever NumPy can turn into one."""

from typing import Any

import numpy as np

from sphering.core.layout import Grain, Layout
from sphering.core.operations import Operation
from sphering.core.precision import DOUBLE, Array
from sphering.sources.checks import check_shape, check_type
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

    def apply(self, operation: Operation, out: Any = None) -> Any:
        if isinstance(out, np.ndarray) and np.may_share_memory(out, self.array):
            same_rows = out.ctypes.data == self.array.ctypes.data
            same_rows &= out.strides[0] == self.array.strides[0]
            if not same_rows and np.shares_memory(out, self.array):
                raise ValueError("out overlaps other rows of X. Pass X itself or a separate array.")
            if same_rows:
                self.refuse_bad_cell()  # Found halfway, it would leave X half overwritten.
        return super().apply(operation, out)


def as_array(data: Any) -> Array:
    """Return `data` as a plain array, without a copy if it is one."""
    if np.ma.is_masked(data):
        cell = tuple(map(int, np.unravel_index(data.mask.argmax(), data.shape)))
        place = f"row {cell[0]}, column {cell[1]}" if len(cell) == 2 else f"position {cell}"
        raise ValueError(
            f"X has a masked cell at {place}. Drop such rows with numpy.ma.compress_rows(X), or "
            "fill the cells."
        )
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"X's rows differ in length. Give each the same. ({error})") from None
    if array.dtype.kind in "US" and array.ndim == 2 and not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # One text cell made NumPy spell out the numbers.
    return _as_numbers(array) if array.dtype == object and array.ndim else array


def _as_numbers(objects: Array) -> Array:
    """Convert Python objects, or name the first that is not a number."""
    try:
        return objects.astype(DOUBLE)
    except (TypeError, ValueError) as error:
        for cell, value in np.ndenumerate(objects):
            try:
                np.float64(value)
            except (TypeError, ValueError):
                place = f"row {cell[0]}" + "".join(f", column {j}" for j in cell[1:2])
                raise type(error)(
                    f"X has {value!r} at {place}. Leave out the columns that are labels, or "
                    f"correct the cell. ({error})"
                ) from None
        raise
