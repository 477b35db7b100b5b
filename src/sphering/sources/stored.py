"""HDF5 datasets and Zarr arrays, read along their chunks."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from sphering.core import progress, threads
from sphering.core.layout import Grain, Layout
from sphering.core.moments import Moments
from sphering.core.precision import Array
from sphering.sources.arrays import ArrayRows
from sphering.sources.checks import check_shape, check_type, no_rows
from sphering.sources.outputs import whole_chunks
from sphering.sources.overlap import is_overwritten
from sphering.sources.rows import ALL, Rows
from sphering.sources.sharing import OWN_SUMS_WIDTH

# Seconds to fetch a byte that is in the page cache and was lightly compressed.
_BYTE = 6e-10


class StoredRows(Rows):
    """An array that fetches a box of cells when sliced. With `transposed`, axis 1 has the samples.

    Slabs of rows and bands of columns end where chunks do, so a pass unpacks each chunk once. Only
    where the chunks run the other way, and one slab of them would be too large, does it read them
    several times.
    """

    slab: int
    band: int

    def __init__(self, array: Any, transposed: bool) -> None:
        self.array, self._transposed = array, transposed
        check_shape(tuple(array.shape or ()))
        shape, dtype = self._swapped(array.shape), np.dtype(array.dtype)
        check_shape(shape)
        check_type(dtype)
        self.n_rows, self.layout = shape[0], Layout(shape[1:], dtype, Grain.of(dtype))
        chunks = self._swapped(array.chunks or (1,) * len(shape))
        chunks = tuple(max(1, min(pair)) for pair in zip(chunks, shape, strict=True))
        # Flattened, the columns come back to a chunk until the first axis with any depth moves on.
        axis = next((k for k in range(1, len(shape)) if chunks[k] > 1), 1)
        columns = chunks[axis] * math.prod(shape[axis + 1 :]) if max(chunks[1:]) > 1 else 1
        self.slab = whole_chunks(chunks[0], self.layout.width * dtype.itemsize)
        self.band = whole_chunks(columns, self.n_rows * dtype.itemsize)
        self.read_cost = _BYTE * dtype.itemsize * math.ceil(chunks[0] / self.slab)
        self.band_cost = _BYTE * dtype.itemsize * math.ceil(columns / self.band) - self.read_cost

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        parts = []
        for box in boxes(self.layout.shape, *columns.indices(self.layout.width)[:2]):
            cells = np.asarray(self.array[self._swapped((rows, *box))])
            cells = cells.swapaxes(0, 1) if self._transposed else cells
            parts.append(cells.reshape(len(cells), math.prod(cells.shape[1:])))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        """Centre each slab on its own mean: a mean that drifts would else take a second pass."""
        if not self.n_rows:
            raise no_rows(self.layout)
        if diagonal and self.band_cost < 0:
            return self._diagonal_by_bands(precise)

        def of_slab(rows: slice) -> Moments:
            return self._part(rows, ALL).moments(precise=precise, diagonal=diagonal)

        most = None if diagonal or self.layout.width <= OWN_SUMS_WIDTH else 1
        slabs = threads.spans(self.n_rows, self.slab)
        return reduce(add, progress.share(lambda run: reduce(add, map(of_slab, run)), slabs, most))

    def is_overwritten_by(self, out: Any, first_row: int = 0) -> bool:
        return is_overwritten(self.array, out, first_row)

    def _diagonal_by_bands(self, precise: bool) -> Moments:
        def of_bands(run: Iterator[slice]) -> list[Moments]:
            return [self._part(ALL, band).moments(precise=precise, diagonal=True) for band in run]

        try:
            runs = progress.share(of_bands, threads.spans(self.layout.width, self.band))
        except ValueError:
            self.refuse_bad_cell()
            raise
        parts = [part for run in runs for part in run]
        shift, offset, squares = np.hstack([(p.shift, p.offset, p.scatter) for p in parts])
        roundoff = max(part.roundoff for part in parts)
        return Moments(parts[0].count, parts[0].rows, shift, offset, squares, self.layout, roundoff)

    def _part(self, rows: slice, columns: slice) -> ArrayRows:
        part = ArrayRows(self.read(rows, columns), self.layout if columns == ALL else None)
        part.weights = None if self.weights is None else self.weights[rows]
        part.first_row = rows.start or 0
        return part

    def _swapped(self, axes: tuple[Any, ...]) -> tuple[Any, ...]:
        return (axes[1], axes[0], *axes[2:]) if self._transposed else tuple(axes)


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
