"""A sparse matrix as a source."""

from collections.abc import Iterator
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from sphering.core import progress, threads
from sphering.core.caching import cached_property
from sphering.core.layout import Grain, Layout
from sphering.core.moments import Moments
from sphering.core.operations import Operation, Transform, is_finite
from sphering.core.precision import DOUBLE, ROUNDOFF, SINGLE, Array
from sphering.core.units import Units
from sphering.sources.arrays import ArrayRows
from sphering.sources.base import Sparsity
from sphering.sources.checks import check_shape, check_type, no_rows
from sphering.sources.kernels import Block
from sphering.sources.outputs import fill
from sphering.sources.rows import ALL, SLAB_BYTES, Rows
from sphering.sources.sparse import centring, squares
from sphering.sources.sparse.centring import Centred
from sphering.sources.sparse.products import kernels_for
from sphering.sources.sparse.shortcuts import shortcut
from sphering.sources.sparse.sides import MOST_VECTORS, InBlocks, OneByOne
from sphering.sources.sparse.storage import BLOCK_ENTRIES, SHARED_ENTRIES, Entries, block_size, cuts

# A matrix of so few cells, in short rows, is quickest as one dense block.
_SMALL_CELLS = 2**16
_SMALL_WIDTH = 4096

# Rows of CSC or COO take a scan of all the entries, so they are fetched in this many slabs, and
# by two threads only, or most of the matrix would be held converted at once.
_SCANS = 16

# SciPy adds term after term, and equal terms all round the same way. Sums of this many stay
# within 4096 / 4 roundings, which float32 can afford.
_SINGLE_TERMS = 4096

# A fuller matrix than this is transformed more quickly by BLAS.
_DENSE_TRANSFORM = 0.25

# Seconds on two cores, for the planner: an entry and a row in a product with a block of vectors, by
# the block's width, and a pair of entries in the moments, without Numba and with it; an entry in a
# column's sums, and in the scans for slabs.
_ENTRY = {False: {2: 1e-9, 16: 2.5e-9}, True: {8: 9e-10, 16: 9e-10}}
_ROW = {2: 1.5e-8, 8: 2e-8, 16: 3e-8}
_PAIR = {False: 3e-9, True: 3e-10}
_SUM, _SCAN = 2.5e-9, 1e-8


def sparse_rows(matrix: Any, transposed: bool) -> Rows:
    """Return a sparse matrix of any format as a source."""
    shape = matrix.shape[::-1] if transposed else matrix.shape
    if len(shape) > 2:
        raise ValueError(f"X is sparse and of shape {shape}. Pass X.reshape(X.shape[0], -1).")
    check_shape(shape)
    check_type(matrix.dtype)
    entries = Entries.of(matrix)
    entries.check()
    if shape[0] * shape[1] <= _SMALL_CELLS and shape[1] <= _SMALL_WIDTH:
        return ArrayRows(matrix.toarray().T if transposed else matrix.toarray())
    return SparseRows(entries.T if transposed else entries)


class SparseRows(Rows):
    """Moments, products and scores come from the entries, and other passes from dense blocks."""

    slab: int
    band: int
    read_cost = 5e-10
    _sides: OneByOne | InBlocks | None = None

    def __init__(self, entries: Entries) -> None:
        self.entries, dtype = entries, entries.values.dtype
        self.n_rows, width = entries.shape
        self.layout = Layout((width,), dtype, Grain.of(dtype))
        self.density = len(entries.values) / max(1, self.n_rows * width)
        self.slab = self._rows_in(SLAB_BYTES, 8)
        self.band = -(-width // _SCANS)
        self.most_scans = (
            None if entries.format == "csr" or len(entries.values) < BLOCK_ENTRIES else 2
        )

    @cached_property
    def sparsity(self) -> Sparsity:  # type: ignore[override]
        compiled, filled = self.kernels is not None, self.density * self.layout.width
        scan = 0 if self.entries.format == "csr" else _SCAN
        is_single = self.layout.dtype == SINGLE
        block = 2 if self._is_cached else 8 if compiled and not is_single else 16
        entry = _ENTRY[compiled][block]
        if self._is_cached:
            entry *= 1 if len(self.entries.values) > 2 * SHARED_ENTRIES else 2
        else:
            entry *= 1 if (is_single or compiled) and not scan else 1.6
            entry += 0 if self._stays_whole(block) else scan
        moments = filled * (filled * _PAIR[compiled] + 6 * _SUM + scan)
        gram = filled * (self.density * self.n_rows * _PAIR[compiled] + 5 * _SCAN)
        if self.density > 2 * self.full_share:
            moments = gram = np.inf
        two_sided = self._is_cached or self._adds_up
        product = _ROW[block] + filled * entry
        return Sparsity(moments, gram, filled * _SUM, product, two_sided, block)

    def may_have_gaps(self) -> bool:
        return super().may_have_gaps() and bool(np.isnan(self.entries.values.max(initial=0)))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        entries = self.entries if rows == ALL else self.entries.rows(rows)
        return entries.scipy().toarray() if columns == ALL else entries.T.rows(columns).dense().T

    def slabs(self, size: int) -> list[slice]:
        if self.entries.format == "csr":
            return threads.even_spans(self.n_rows, size)
        return self.cut(BLOCK_ENTRIES, self.n_rows)

    def blocks(self, slab: slice, size: int) -> Iterator[Block]:
        for place, values in _dense_runs(self.entries, slab, size):
            yield Block(place, values, None if self.weights is None else self.weights[place])

    def column_blocks(self, band: slice, size: int) -> Iterator[tuple[slice, Array]]:
        return ((place, values.T) for place, values in _dense_runs(self.entries.T, band, size))

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        if not self.n_rows:
            raise no_rows(self.layout)
        share = self.full_share
        if not diagonal and self.density > 2 * share:
            return super().moments(precise=precise)
        count = self._totals()[0] or 1
        sums, other = squares.column_sums(self, (1, 2 if diagonal else 0))
        if not np.isfinite(sums).all():
            self.refuse_bad_cell()
        with np.errstate(all="ignore"):
            # Float64 sums about zero can spare a mean of two spreads, 0.8 of the mean square.
            is_full = sums * (sums / count) > 0.8 * other if diagonal else other > share * count
            full, shift = np.flatnonzero(is_full), np.where(is_full, sums / count, 0)
            if not diagonal:
                return self._centred(shift, *squares.square(self, full, shift), ROUNDOFF)
            if len(full):
                other[full], sums[full] = squares.full_sums(self, full, shift[full])
            return self._centred(shift, other, sums, ROUNDOFF)

    def product(self, units: Units, axes: Array, *, precise: bool, back: bool = True) -> Array:
        count, width = axes.shape
        are_few = back and count <= MOST_VECTORS and self._is_cached
        if are_few and isinstance(sides := self.sides(units), OneByOne):
            return sides.product(axes)
        dtype = DOUBLE if precise else SINGLE
        full = centring.full_columns(units.centre * units.live, units.spread, dtype)
        slabs = self.product_slabs(count, len(full))
        longest = max(slab.stop - slab.start for slab in slabs)
        dtype = DOUBLE if longest > _SINGLE_TERMS else dtype
        centred = Centred(axes, units.centre, units.remainder, full, dtype)

        def work(run: Iterator[slice]) -> Array:
            # ZᵀY transposed, above ZᵀZ, above the weighted sum of the scores.
            total = np.zeros((width * back + count + 1, count))
            for slab in run:
                entries, kept = self.piece(slab), list[Array]()
                scores = weighted = centred.scores(entries, self.kernels, kept=kept)
                if self.weights is not None:
                    weighted = scores * self.weights[slab, None].astype(dtype)
                total[-count - 1 : -1] += scores.T @ weighted
                if back:
                    total[-1] += np.ones(len(scores), dtype) @ weighted
                    centred.add_back(entries, weighted, self.kernels, kept, total[:width])
            return total

        # Each thread's total is as large as the axes.
        most = self.most_scans or max(2, len(self.entries.values) // axes.size)
        total = reduce(iadd, progress.share(work, slabs, most))
        if back:
            total[:width] -= np.outer(centred.left_over, total[-1])
        return total[:-1].T

    def apply(self, operation: Operation, out: Any = None) -> Any:
        quick = None if self.density > _DENSE_TRANSFORM else shortcut(operation)
        if quick is None:
            return super().apply(operation, out)
        total, count = len(self.entries.values), operation.map.n_outputs
        widest = max(count, operation.width)
        if out is None and max(total, self.n_rows * widest // 4) <= block_size(total, count):
            with np.errstate(all="ignore"):
                results = quick(self.piece(slice(0, self.n_rows)), self.kernels, None)
                if is_finite(results := results.astype(operation.dtype, copy=False)):
                    return results.reshape(self.n_rows, *operation.shape)

        def write(slab: slice, target: Array) -> None:
            entries, is_direct = self.piece(slab), target.dtype == operation.working
            results = quick(entries, self.kernels, target if is_direct else None)
            if results is not target:
                target[...] = results
            if is_finite(target):
                return
            # Dense blocks get these rows right, or name the cell or the row that is to blame.
            entries = entries.rows(ALL)
            for rows in threads.spans(len(target), self.slab):
                if not is_finite(target[rows]):
                    block = entries.rows(rows).dense()
                    self._run(operation, block, target[rows], slab.start + rows.start)

        # A slab's results stay in the cache until they are checked, unless a large map is read.
        lines = max(BLOCK_ENTRIES // 4 // widest, min(2 * count, 4 * BLOCK_ENTRIES // widest), 1)
        whole = type(operation) is Transform and self._stays_whole(count)
        slabs = [slice(0, self.n_rows)] if whole else self.cut(block_size(total, count), lines)
        return fill(out, operation, slabs, write, self.most_scans)

    def sides(self, units: Units) -> OneByOne | InBlocks:
        """Return what multiplies these rows from either side. A fit's passes share it."""
        if self._sides is None or self._sides.units is not units:
            entries = self.piece(slice(0, self.n_rows))
            full = centring.full_columns(units.centre * units.live, units.spread, DOUBLE)
            # Where most rows weigh nothing, a full column may have few entries.
            if self._is_cached and self.n_rows * len(full) <= 4 * BLOCK_ENTRIES:
                self._sides = OneByOne(entries, self.weights, units, full)
            else:
                self._sides = InBlocks(entries, self.weights, units, full, self.kernels)
        return self._sides

    @property
    def _is_cached(self) -> bool:
        """Whether SciPy multiplies the matrix, and it is small enough to convert whole."""
        return (
            max(len(self.entries.values), self.n_rows) < 2 * BLOCK_ENTRIES and self.kernels is None
        )

    @cached_property
    def kernels(self) -> Any:
        """The compiled kernels, or None for SciPy's."""
        return kernels_for(len(self.entries.values))

    @property
    def full_share(self) -> float:
        """The share of entries past which a column is squared more quickly by BLAS."""
        return 1 / 16 if self.kernels is None else 1 / 6

    @cached_property
    def _row_starts(self) -> Array:
        return self.entries.row_starts()

    @property
    def _adds_up(self) -> bool:
        """Whether repeated entries can be multiplied apart: SciPy's sums of short types wrap."""
        return self.layout.dtype.itemsize >= 4

    def cut(self, entries: int, lines: int) -> list[slice]:
        """Cut the rows into slabs of about this size or, if each takes a scan, into a few."""
        total = len(self.entries.values)
        if self.entries.format != "csr":
            entries, lines = max(entries, total // _SCANS), max(lines, self.n_rows // _SCANS)
        return cuts(self._row_starts, entries, lines)

    def _stays_whole(self, count: int) -> bool:
        """Tell whether CSC or COO is best multiplied as it is, at the price of all its scores."""
        room = max(2 * BLOCK_ENTRIES, len(self.entries.values) // 2)
        return self.entries.format != "csr" and self._adds_up and self.n_rows * count <= room

    def product_slabs(self, count: int, full: int) -> list[slice]:
        """Cut the rows for a product with `count` vectors, in which `full` columns are dense."""
        if self._stays_whole(count):
            return [slice(0, self.n_rows)]
        total, lines = len(self.entries.values), max(1, 4 * BLOCK_ENTRIES // (count + full))
        # A slab goes through a (d, m) matrix, so it needs several entries for each column.
        least = 32 * self.layout.width
        lines = min(lines, max(_SINGLE_TERMS, least * self.n_rows // max(1, total)))
        return self.cut(max(block_size(total), min(least, total // 2)), lines)

    def piece(self, slab: slice) -> Entries:
        """Return some rows, ready to be multiplied."""
        whole = slab.stop - slab.start == self.n_rows and self._adds_up
        entries = self.entries if whole else self.entries.rows(slab)
        return entries if self._adds_up else entries.tidy()


def _dense_runs(entries: Entries, slab: slice, size: int) -> Iterator[tuple[slice, Array]]:
    """Fetch a slab of rows, and yield it dense in runs of `size`, after their places."""
    rows = entries.rows(slab)
    for place in threads.spans(slab.stop, size, slab.start):
        yield place, rows.rows(slice(place.start - slab.start, place.stop - slab.start)).dense()
