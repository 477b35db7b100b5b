"""HDF5 datasets, netCDF variables and Zarr arrays, read along their chunks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sphering.containers import netcdf
from sphering.containers.base import Container
from sphering.containers.checks import check_shape, check_type, is_from
from sphering.core.layout import Layout
from sphering.core.precision import Array
from sphering.runtime import tuning
from sphering.runtime.records import record
from sphering.sources.dense.cells import Cells
from sphering.sources.dense.source import DenseSource
from sphering.sources.outputs import whole_chunks
from sphering.sources.overlap import is_overwritten
from sphering.sources.protocol import ALL, Traits


def open_data(array: Any, transposed: bool) -> Container:
    """Open a dataset so that slabs of rows and bands of columns end where its chunks do.

    A pass then unpacks each chunk once. Only where the chunks run the other way, and one slab of
    them would be too large, does it read them several times.
    """
    _check_is_dataset(array)
    array = netcdf.NetCDFVariable(array) if netcdf.is_variable(array) else array
    check_shape(tuple(array.shape or ()))
    shape, dtype = _samples_first(array.shape, transposed), np.dtype(array.dtype)
    check_shape(shape)
    check_type(dtype)
    values = array if isinstance(array, netcdf.NetCDFVariable) else netcdf.decoded(array)
    dtype = np.dtype(values.dtype)
    layout = Layout.of(shape[1:], dtype)
    chunks = _samples_first(array.chunks or (1,) * len(shape), transposed)
    chunks = tuple(max(1, min(pair)) for pair in zip(chunks, shape, strict=True))
    # Flattened, the columns come back to a chunk until the first axis with any depth moves on.
    axis = next((k for k in range(1, len(shape)) if chunks[k] > 1), 1)
    columns = chunks[axis] * math.prod(shape[axis + 1 :]) if max(chunks[1:]) > 1 else 1
    slab = whole_chunks(chunks[0], layout.width * dtype.itemsize)
    band = whole_chunks(columns, shape[0] * dtype.itemsize)
    seconds = tuning.current.stored_byte * dtype.itemsize
    traits = Traits(
        layout=layout,
        n_rows=shape[0],
        is_stored=True,
        slab_rows=slab,
        slab_columns=band,
        cell_seconds=seconds * math.ceil(chunks[0] / slab),
        column_seconds=seconds * (math.ceil(columns / band) - math.ceil(chunks[0] / slab)),
    )
    cells = _StoredCells(traits=traits, array=array, values=values, transposed=transposed)
    return Container(rows=DenseSource(cells), transposed=transposed)


@record
class _StoredCells(Cells):
    """An `array`, and its decoded `values`, which fetch a box of cells when they are sliced."""

    array: Any
    values: Any
    transposed: bool

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        layout, parts = self.traits.layout, []
        for box in boxes(layout.shape, *columns.indices(layout.width)[:2]):
            cells = np.asarray(self.values[_samples_first((rows, *box), self.transposed)])
            cells = cells.swapaxes(0, 1) if self.transposed else cells
            parts.append(cells.reshape(len(cells), math.prod(cells.shape[1:])))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def is_overwritten_by(self, out: Any, first_row: int = 0) -> bool:
        return is_overwritten(self.array, out, first_row)


def _check_is_dataset(data: Any) -> None:
    if is_from(data, "h5py", "Dataset", "Group") and not data:
        raise ValueError("X's HDF5 file is closed. Make this call inside its `with` block.")
    is_netcdf = is_from(data, "netCDF4", "Dataset")
    if is_netcdf or is_from(data, "h5py", "Group") or is_from(data, "zarr", "Group"):
        names = sorted([*data.variables, *data.groups] if is_netcdf else data)
        raise TypeError(
            f"X is a file or group that holds {names[:10]}. Pass one array in it, such as "
            f"X[{names[0] if names else 'name'!r}]."
        )


def _samples_first(axes: tuple[Any, ...], transposed: bool) -> tuple[Any, ...]:
    return (axes[1], axes[0], *axes[2:]) if transposed else tuple(axes)


def boxes(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[slice, ...]]:
    """Yield, in order, the few boxes that cover a range of a flattened array of this `shape`."""
    inner = math.prod(shape[1:])
    while start < stop:
        index, within = divmod(start, inner)
        if not within and stop - start >= inner:
            yield (slice(index, stop // inner),)
            start = stop - stop % inner
        else:
            end = min(stop, (index + 1) * inner)
            for box in boxes(shape[1:], within, end - index * inner):
                yield (slice(index, index + 1), *box)
            start = end
