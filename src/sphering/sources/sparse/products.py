"""Products with a sparse matrix: SciPy's or, for large work where Numba is installed, its own."""

from collections.abc import Iterator
from functools import cache, cached_property, reduce
from importlib import import_module
from operator import iadd
from typing import Any

import numpy as np

from sphering.core import threads
from sphering.core.precision import DOUBLE, SINGLE, Array, DType
from sphering.sources.sparse.storage import (
    BLOCK_ENTRIES,
    CACHE_LINE,
    SHARED_ENTRIES,
    Entries,
    block_size,
)

# Loading Numba takes half a second, which a fit of fewer entries would not win back.
COMPILED_ENTRIES = 2**21


def kernels_for(entries: int) -> Any:
    """Return the module of compiled kernels if it is worth loading for this many entries."""
    return _compiled() if entries >= COMPILED_ENTRIES else None


@cache
def _compiled() -> Any:
    try:
        return import_module("sphering.sources.sparse.compiled")
    except ImportError:  # Numba is absent, or refuses this release of NumPy.
        return None


class Thin:
    """A dense (d, m) matrix, to be multiplied by sparse ones in its own type."""

    def __init__(self, matrix: Array) -> None:
        self.matrix = np.ascontiguousarray(matrix)

    def times(self, entries: Entries, kernels: Any) -> Array:
        """Return `entries` @ this matrix. Threads share the entries, unless they are all busy."""
        alone = len(entries.values) > SHARED_ENTRIES and threads.allowed() == 1
        count, dtype = self.matrix.shape[1], self.matrix.dtype
        height = entries.shape[0]
        # A part of CSC or COO adds to every row of the result, so it needs more entries than that.
        size = max(block_size(len(entries.values)), 0 if entries.format == "csr" else 4 * height)
        if len(entries.values) <= max(size, 2 * BLOCK_ENTRIES * alone):
            return self._times(entries, slice(None), kernels)
        shared = np.empty((height, count), dtype) if entries.format == "csr" else None

        def work(places: Iterator[slice]) -> Array:
            total = np.zeros((height, count), dtype) if shared is None else shared
            for place in places:
                rows, columns, part = entries.part(place)
                product = self._times(part, columns, kernels)
                total[rows] = total[rows] + product if shared is None else product
            return total

        # The threads' own totals together hold no more numbers than there are entries.
        most = None if shared is not None else max(2, len(entries.values) // (height * count))
        totals = threads.share(work, entries.cut(size), most)
        return reduce(iadd, totals) if shared is None else shared

    def _times(self, entries: Entries, rows: slice, kernels: Any) -> Array:
        count, dtype = self.matrix.shape[1], self.matrix.dtype
        if kernels is None or count < 4:
            return entries.astype(dtype).scipy() @ self.matrix[rows]
        if entries.values.dtype != SINGLE:  # Each further type would be compiled apart.
            entries = entries.astype(dtype)
        names = {"csr": "gather", "csc": "scatter", "coo": "scatter_entries"}
        kernel, height = getattr(kernels, names[entries.format]), entries.shape[0]
        out = _aligned_zeros((len(self._panels), height, self._panels.shape[2]), dtype)
        for panel, part in zip(self._panels, out, strict=True):
            kernel(entries.first, entries.second, entries.values, panel[rows], part)
        return out.swapaxes(0, 1).reshape(height, len(out) * out.shape[2])[:, :count]

    @cached_property
    def _panels(self) -> Array:
        height, count = self.matrix.shape
        lanes = CACHE_LINE // self.matrix.itemsize
        places = threads.spans(count, lanes)
        panels = _aligned_zeros((len(places), height, lanes), self.matrix.dtype)
        for panel, place in zip(panels, places, strict=True):
            panel[:, : place.stop - place.start] = self.matrix[:, place]
        return panels


def lower_square(entries: Entries, kernels: Any) -> Array:
    """Return AᵀA for tidy float64 CSR. Only its lower triangle is sure to be filled in."""
    if kernels is None:
        return (entries.T.scipy().tocsr() @ entries.scipy()).toarray()
    square = np.zeros((entries.shape[1],) * 2, DOUBLE)
    kernels.add_pairs(entries.first, entries.second, entries.values, square)
    return square


def mirrored(lower: Array) -> Array:
    """Return the symmetric matrix that has this lower triangle."""
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)


def _aligned_zeros(shape: tuple[int, int, int], dtype: DType) -> Array:
    size = shape[0] * shape[1] * shape[2]
    room = np.zeros(size + CACHE_LINE // dtype.itemsize, dtype)
    start = -room.ctypes.data % CACHE_LINE // dtype.itemsize
    return room[start : start + size].reshape(shape)
