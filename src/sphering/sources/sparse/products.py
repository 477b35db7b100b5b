"""Products with a sparse matrix: SciPy's or, for large work where Numba is installed, its own."""

from collections.abc import Iterable, Iterator
from functools import cache, reduce
from importlib import import_module
from operator import iadd
from typing import Any

import numpy as np

from sphering.core import threads
from sphering.core.operations import combine
from sphering.core.precision import DOUBLE, SINGLE, Array, DType
from sphering.sources.rows import ALL
from sphering.sources.sparse.storage import BLOCK_ENTRIES, CACHE_LINE, Entries, block_size

# Loading Numba takes half a second, which a fit of fewer entries would not win back.
COMPILED_ENTRIES = 2**21

# SciPy fetches a row of the dense side for each entry. Past this size, narrow panels are quicker.
_CACHED_BYTES = 2**24


def kernels_for(entries: int) -> Any:
    """Return the module of compiled kernels if it is worth loading for this many entries."""
    return _compiled() if entries >= COMPILED_ENTRIES else None


@cache
def _compiled() -> Any:
    try:
        return import_module("sphering.sources.sparse.compiled")
    except ImportError:  # Numba is absent, or refuses this release of NumPy.
        return None


def thin(matrix: Array, dtype: DType, kernels: Any, offset: Array | None = None) -> "Thin":
    """Lay a dense (d, m) matrix out for products in `dtype`, by `kernels` or else by SciPy."""
    is_compiled = kernels is not None and matrix.shape[1] > 1
    return (_CompiledThin if is_compiled else Thin)(matrix, dtype, offset)


class Thin:
    """A dense matrix in panels of a few columns. The last may overlap the one before."""

    def __init__(self, matrix: Array, dtype: DType, offset: Array | None) -> None:
        self._count, self._dtype, self._offset = matrix.shape[1], dtype, offset
        lanes = min(self._count, self._lanes(matrix.size))
        starts = (min(start, self._count - lanes) for start in range(0, self._count, lanes))
        self._places = [slice(start, start + lanes) for start in starts]
        self._panels = [self._panel(matrix[:, place]) for place in self._places]

    def times(self, entries: Entries, out: Array | None = None) -> Array:
        """Return `entries` @ the matrix + the offset; in `out`, if that is given and of its type.

        Threads share the entries, unless they are all busy.
        """
        out = out if out is not None and out.dtype == self._dtype else None
        height, total, is_csr = entries.shape[0], len(entries.values), entries.format == "csr"
        # A part of CSC or COO adds to every row of the result, so it needs more entries than that.
        size = max(block_size(total, self._count), 0 if is_csr else 4 * height)
        if total <= size or (total <= 2 * BLOCK_ENTRIES and threads.allowed() == 1):
            return self._write(entries, out)
        if is_csr:
            result = np.empty((height, self._count), self._dtype) if out is None else out

            def write(run: Iterator[slice]) -> None:
                for rows in run:
                    self._write(entries.rows(rows), result[rows])

            threads.share(write, entries.cut(size), any_order=True)
            return result

        def add(run: Iterator[slice]) -> list[Array]:
            return self._sums(map(entries.part, run), height)

        # The threads' own sums together hold no more numbers than there are entries.
        sums = threads.share(add, entries.cut(size), max(2, total // (height * self._count)))
        return self._joined(reduce(_added, sums), out)

    def _lanes(self, cells: int) -> int:
        is_cached = cells * self._dtype.itemsize <= _CACHED_BYTES
        return self._count if is_cached else 2 * CACHE_LINE // self._dtype.itemsize

    def _panel(self, columns: Array) -> Array:
        return np.ascontiguousarray(columns, self._dtype)

    def _write(self, entries: Entries, out: Array | None) -> Array:
        return self._joined(self._sums([(ALL, entries)], entries.shape[0]), out)

    def _sums(self, parts: Iterable[tuple[slice, Entries]], height: int) -> list[Array]:
        """Return, for each panel, the sum of the parts' products with their rows of it."""
        matrices = ((rows, part.astype(self._dtype).scipy()) for rows, part in parts)
        products = ([matrix @ panel[rows] for panel in self._panels] for rows, matrix in matrices)
        return reduce(_added, products)

    def _joined(self, sums: list[Array], out: Array | None) -> Array:
        """Put the panels' results side by side, and add the offset."""
        result = sums[0][:, : self._count]
        if len(sums) > 1:
            result = np.empty((len(result), self._count), self._dtype)
            for place, part in zip(self._places, sums, strict=True):
                result[:, place] = part
        if self._offset is not None:
            return combine(np.add, result, self._offset, result if out is None else out)
        return _delivered(result, out)


class _CompiledThin(Thin):
    """Each row of a panel is one line of the cache."""

    def _lanes(self, cells: int) -> int:
        return CACHE_LINE // self._dtype.itemsize

    def _panel(self, columns: Array) -> Array:
        panel = self._zeros(len(columns))
        panel[:, : columns.shape[1]] = columns
        return panel

    def _write(self, entries: Entries, out: Array | None) -> Array:
        """Write each row of a product with CSR just once, and where it belongs."""
        if entries.format != "csr":
            return super()._write(entries, out)
        arrays, first = self._arrays(entries), self._zeros(2)
        lanes, result = first.shape[1], out
        if result is None or not result.flags.carray or self._count < lanes:
            result = np.empty((entries.shape[0], max(self._count, lanes)), self._dtype)
        for place, panel in zip(self._places, self._panels, strict=True):
            if self._offset is not None:
                first[0, : self._count] = self._offset[place]
            _compiled().gather(*arrays, panel, first, result[:, place.start : place.start + lanes])
        return result if result is out else _delivered(result[:, : self._count], out)

    def _sums(self, parts: Iterable[tuple[slice, Entries]], height: int) -> list[Array]:
        sums = [self._zeros(height) for _ in self._panels]
        for rows, part in parts:
            kernel = _compiled().scatter if part.format == "csc" else _compiled().scatter_entries
            arrays = self._arrays(part)
            for panel, total in zip(self._panels, sums, strict=True):
                kernel(*arrays, panel[rows], total)
        return sums

    def _arrays(self, entries: Entries) -> tuple[Array, Array, Array]:
        if entries.values.dtype != SINGLE:  # Each further type would be compiled apart.
            entries = entries.astype(self._dtype)
        return entries.first, entries.second, entries.values

    def _zeros(self, height: int) -> Array:
        room = np.zeros((height + 1) * CACHE_LINE, np.uint8)
        start = -room.ctypes.data % CACHE_LINE
        lines = room[start : start + height * CACHE_LINE].reshape(height, CACHE_LINE)
        return lines.view(self._dtype)


def _added(sums: list[Array], more: list[Array]) -> list[Array]:
    return list(map(iadd, sums, more))


def _delivered(result: Array, out: Array | None) -> Array:
    if out is None:
        return result
    out[...] = result
    return out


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
