"""Parts of a SciPy sparse matrix, cut without changing it and mostly without a copy."""

import copy
import math
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sphering.core import threads
from sphering.core.precision import Array, DType

# How many entries to work on at a time. A matrix with no more is one block, free to be converted.
BLOCK_ENTRIES = 2**20

# Fewer entries than this are not worth a thread.
SHARED_ENTRIES = 2**17

# Bytes in a row of a panel. One that straddles two cache lines takes half as long again to add to.
CACHE_LINE = 64

# A scan's masks of this many entries stay in the cache.
_SCANNED = 2**17

_COMPRESSED = ("csr", "csc")
_FLIPPED = {"csr": "csc", "csc": "csr", "coo": "coo"}


class Entries(NamedTuple):
    """The arrays of a sparse matrix. Indices may be in any order, and may repeat.

    SciPy's own objects take 20 µs to make, copy any small view that they are given, and sort
    their arrays in place when they see fit.

    Attributes
    ----------
    first, second
        `indptr` and `indices` or, for COO, the row and the column of each entry.
    """

    format: str
    shape: tuple[int, int]
    values: Array
    first: Array
    second: Array

    @classmethod
    def of(cls, matrix: Any) -> "Entries":
        """Look at a matrix. COO whose rows or columns are in order is as good as CSR or CSC."""
        if matrix.format == "coo":
            for axis, format in enumerate(_COMPRESSED):
                lines, indices = matrix.coords[axis], matrix.coords[1 - axis]
                if _ascends(lines):
                    edges = np.arange(matrix.shape[axis] + 1, dtype=lines.dtype)
                    starts = lines.searchsorted(edges)
                    return cls(format, matrix.shape, matrix.data, starts, indices)
            entries = cls("coo", matrix.shape, matrix.data, *matrix.coords)
            return entries if matrix.nnz > BLOCK_ENTRIES else entries._compressed()
        if matrix.format not in _COMPRESSED:
            matrix = matrix.tocsr()
        count = matrix.indptr[-1]
        values, indices = matrix.data[:count], matrix.indices[:count]
        return cls(matrix.format, matrix.shape, values, matrix.indptr, indices)

    @property
    def T(self) -> "Entries":
        """The transpose."""
        indices = (self.second, self.first) if self.format == "coo" else (self.first, self.second)
        return Entries(_FLIPPED[self.format], self.shape[::-1], self.values, *indices)

    def scipy(self) -> Any:
        """Return a SciPy array on the same memory."""
        matrix = copy.copy(_empty(self.format, self.shape))
        if self.format == "coo":
            matrix.data, matrix.coords = self.values, (self.first, self.second)
            matrix.has_canonical_format = False
            return matrix
        matrix.data, matrix.indices = self.values, self.second
        matrix.indptr = self.first.astype(self.second.dtype, copy=False)
        return matrix

    def astype(self, dtype: DType) -> "Entries":
        """Convert the values, unless they have that type."""
        return self._replace(values=self.values.astype(dtype, copy=False))

    def tidy(self) -> "Entries":
        """Return CSR or CSC with its indices in order and none twice; a copy, unless it is so."""
        return self if (merged := self.merged()) is self else merged._flipped()

    def merged(self) -> "Entries":
        """Do as `tidy` does, but leave a copy in the other of the two formats."""
        if self.scipy().has_canonical_format:
            return self
        # The change of format orders the indices, in a quarter of the time that sorting takes.
        matrix = self._flipped().scipy()
        matrix.sum_duplicates()
        return Entries.of(matrix)

    def rows(self, place: slice) -> "Entries":
        """Return these rows as CSR: a view of CSR, and one scan and a copy of another format."""
        start, stop, _ = place.indices(self.shape[0])
        shape = (stop - start, self.shape[1])
        if self.format == "csr":
            if shape == self.shape:
                return self
            starts = self.first[start : stop + 1]
            inside = slice(starts[0], starts[-1])
            return Entries(
                "csr", shape, self.values[inside], starts - starts[0], self.second[inside]
            )
        rows, found = self._entry_rows(), [np.empty(0, np.intp)]
        for part in threads.spans(len(rows), _SCANNED):
            found.append(np.flatnonzero((rows[part] >= start) & (rows[part] < stop)) + part.start)
        kept = np.concatenate(found)
        values, rows = self.values[kept], rows[kept] - start
        if self.format == "csc":
            return Entries("csc", shape, values, kept.searchsorted(self.first), rows)._flipped()
        return Entries("coo", shape, values, rows, self.second[kept])._compressed()

    def dense(self, columns: Array | None = None) -> Array:
        """Return the matrix as an array, whole or in these ascending `columns` alone."""
        if columns is not None and self.format == "coo":
            is_wanted = np.zeros(self.shape[1], bool)
            is_wanted[columns] = True
            kept = np.flatnonzero(is_wanted[self.second])
            places = columns.searchsorted(self.second[kept]).astype(self.first.dtype)
            shape = (self.shape[0], len(columns))
            return Entries("coo", shape, self.values[kept], self.first[kept], places).dense()
        return (self.scipy() if columns is None else self.scipy()[:, columns]).toarray()

    def row_starts(self) -> Array:
        """Return the `indptr` that this matrix would have as CSR."""
        if self.format == "csr":
            return self.first
        rows, starts = self._entry_rows(), np.zeros(self.shape[0] + 1, np.intp)
        for part in threads.spans(len(rows), max(BLOCK_ENTRIES, len(starts))):
            starts[1:] += np.bincount(rows[part], minlength=self.shape[0])
        return starts.cumsum(out=starts)

    def cut(self, size: int) -> list[slice]:
        """Return places for `rows` of CSR, or else for `part`, of about `size` entries each."""
        if self.format == "coo":
            return threads.even_spans(len(self.values), size)
        return cuts(self.first, size)

    def part(self, place: slice) -> tuple[slice, "Entries"]:
        """Return a view of some columns of CSC or entries of COO, after the columns that it has."""
        if self.format == "csc":
            return place, self.T.rows(place).T
        arrays = (array[place] for array in (self.values, self.first, self.second))
        return slice(None), Entries("coo", self.shape, *arrays)

    def check(self) -> None:
        """Refuse an index outside the shape. SciPy does not, and its products then crash."""
        if self.format == "coo" or not len(self.second):
            return
        length = self.shape[self.format == "csr"]
        if self.second.view(f"u{self.second.itemsize}").max() >= length:
            index = self.second.min() if self.second.min() < 0 else self.second.max()
            raise ValueError(
                f"X's indices include {index}, outside the range from 0 to {length - 1} that its "
                "shape allows. Build it again with the right shape, and indices that start at 0."
            )

    def _compressed(self) -> "Entries":
        matrix = self.scipy()
        matrix.has_canonical_format = True  # Or SciPy would sort it.
        return Entries.of(matrix.tocsr())

    def _flipped(self) -> "Entries":
        return Entries.of(self.scipy().asformat(_FLIPPED[self.format]))

    def _entry_rows(self) -> Array:
        return self.first if self.format == "coo" else self.second


def cuts(starts: Array, entries: int, lines: int | None = None) -> list[slice]:
    """Cut lines with this `indptr` into even runs of about `entries`, and of at most `lines`."""
    count, total = len(starts) - 1, int(starts[-1])
    marks = [run.start for run in threads.even_spans(total, entries)[1:]]
    edges = {0, count, *starts.searchsorted(np.array(marks, starts.dtype)).tolist()}
    runs = []
    for start, stop in pairwise(sorted(edges)):
        pieces = math.ceil((stop - start) / (lines or count))
        runs += threads.spans(stop, math.ceil((stop - start) / pieces), start)
    return runs


def block_size(total: int, vectors: int = 0) -> int:
    """Return how many of `total` entries to put in a block, so that threads get one each.

    `vectors` is the width of a product that they go into. Other work takes longer than any.
    """
    least = 16 * SHARED_ENTRIES // max(8, vectors) if vectors else SHARED_ENTRIES
    return min(BLOCK_ENTRIES, max(least, total - 1))


@lru_cache(256)
def _empty(format: str, shape: tuple[int, int]) -> Any:
    """Return a SciPy array without its own arrays. A copy is ten times as quick as a new one."""
    matrix = getattr(sparse, f"{format}_array")(shape)
    matrix.indptr = None
    return matrix


def _ascends(lines: Array) -> bool:
    parts = (lines[part.start : part.stop + 1] for part in threads.spans(len(lines), BLOCK_ENTRIES))
    return all((part[:-1] <= part[1:]).all() for part in parts)
