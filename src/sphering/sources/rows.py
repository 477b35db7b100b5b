"""Rows that can be read by position: the blocked, threaded passes behind most kinds of input."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import iadd
from typing import Any, TypeVar

import numpy as np

from sphering.core import progress, threads
from sphering.core.linalg import subtract_outer
from sphering.core.moments import Moments
from sphering.core.operations import Operation, combine
from sphering.core.precision import DOUBLE, ROUNDOFF, SINGLE, SINGLE_ROUNDOFF, Array, DType
from sphering.core.units import Units
from sphering.sources import kernels, sharing
from sphering.sources.base import Source, Triangle
from sphering.sources.checks import check_finite, no_rows
from sphering.sources.kernels import Block
from sphering.sources.outputs import fill

Result = TypeVar("Result")

ALL = slice(None)

# Blocks stay in the shared cache. Smaller ones would fit a core's own, but every NumPy call hands
# Python's lock to another thread, and at 0.5 MB that cost a third more time.
BLOCK_BYTES = 2**22

# The rounding of a block's sums grows with its rows: slowly in BLAS, which adds them in groups, and
# quickly in the float32 sums of squares, which add them one by one.
_MOST_ROWS = 2**15
_MOST_SQUARED_ROWS = 2**8

# A product with so few vectors is bound by memory, and twice as fast if it is small for BLAS, and
# its block has as few bytes, which stay in the core's own cache.
_FEW_AXES = 8

# How much to fetch at a time where reading makes a copy.
SLAB_BYTES = 2**23

# Up to this many cells, the rows are one block, and threads would cost more than they save.
_SMALL_CELLS = 2**16

# A sum of this many products of numbers up to 128 is at most 2²⁴, and so exact in float32.
_EXACT_ROWS = 1024

# A mean within this many spreads costs products about one digit if it is left in the rows, which
# saves copying them. Float64 moments can spare that digit, and so can products with a few vectors.
MILD_MEAN = 5.5

# Each try at the mean gains 15 digits on the last, and float64 has 150 to lose.
_MOST_SHIFTS = 10


def is_small(cells: int) -> bool:
    """Tell whether this many cells are best taken as one block."""
    return cells <= _SMALL_CELLS


class Rows(Source):
    """A source whose kinds need only say how to `read` a rectangle of cells.

    Attributes
    ----------
    slab, band : int or None
        How many rows, and how many columns, to read at a time; None for as many as a block has.
    band_cost : float
        Seconds that fetching a cell by columns takes beyond `read_cost`.
    first_row : int
        The number that messages give to row 0, if these rows are part of more.
    """

    n_rows: int
    slab: int | None = None
    band: int | None = None
    band_cost = 0.0
    first_row = 0

    @abstractmethod
    def read(self, rows: slice, columns: slice = ALL) -> Array:
        """Return these cells as a two-dimensional array, which the caller must not change."""

    def blocks(self, slab: slice, size: int) -> Iterator[Block]:
        """Read a slab of rows, and yield it in blocks of up to `size`."""
        values = self.read(slab)
        for place in threads.spans(slab.stop, size, slab.start):
            weights = None if self.weights is None else self.weights[place]
            yield Block(place, values[place.start - slab.start : place.stop - slab.start], weights)

    def column_blocks(self, band: slice, size: int) -> Iterator[tuple[slice, Array]]:
        """Read a band of columns, and yield it in blocks of up to `size`, with their places."""
        values = self.read(ALL, band)
        for place in threads.spans(band.stop, size, band.start):
            yield place, values[:, place.start - band.start : place.stop - band.start]

    def slabs(self, size: int) -> list[slice]:
        """Cut the rows into the slabs to read, for blocks of up to `size`."""
        count = self.n_rows
        return threads.spans(count, self.slab) if self.slab else threads.even_spans(count, size)

    def sweep(
        self, work: Callable[[Iterator[Block]], Result], size: int, most: int | None = None
    ) -> list[Result]:
        """Give up to `most` threads their blocks of up to `size` rows; return the results."""

        def run(slabs: Iterator[slice]) -> Result:
            return work(block for slab in slabs for block in self.blocks(slab, size))

        most = 1 if sharing.is_brief(self.n_rows, self.layout.width) else most
        return progress.share(run, self.slabs(size), most)

    def refuse_bad_cell(self, *, gaps: bool = False) -> None:
        """Raise for the first cell that is infinite or, unless `gaps` are allowed, NaN."""
        size = self._rows_in(SLAB_BYTES, 8)
        for slab in self.slabs(size):
            for place, values, _ in self.blocks(slab, size):
                check_finite(values, self.layout, self.first_row + place.start, gaps=gaps)

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        if not self.n_rows:
            raise no_rows(self.layout)
        dtype = self.layout.dtype
        if is_small(self.n_rows * self.layout.width):
            moments = self._moments_at_once(diagonal)
        elif dtype.itemsize == 1 and self.weights is None:
            return self._moments_of_bytes(diagonal)
        else:
            single = not precise and dtype.kind == "f" and dtype.itemsize <= 4
            sample = self._sample()
            bias = kernels.rounding_bias(sample) if single and not diagonal else 1
            reach = MILD_MEAN if dtype == DOUBLE and not precise else 1
            working = SINGLE if single and bias < np.inf else DOUBLE
            moments = self._moments_in_blocks(sample, working, reach, diagonal)
            if bias > 1 and moments.roundoff >= SINGLE_ROUNDOFF:
                moments = replace(moments, roundoff=bias * moments.roundoff)
        if not moments.squares.max() < np.inf:
            self.refuse_bad_cell()
        return moments

    def product(self, units: Units, axes: Array, *, precise: bool, back: bool = True) -> Array:
        dtype = DOUBLE if precise else SINGLE
        if self.can_keep_mean(units, dtype):
            shift, remainder = None, units.centre
        else:
            shift = units.centre.astype(dtype)
            remainder = (units.centre - shift) + units.remainder
        return self._product(shift, remainder, axes.astype(dtype), back)

    def can_keep_mean(self, units: Units, dtype: DType) -> bool:
        """Tell whether a product in `dtype` can take the rows as they are, and centre later."""
        is_plain = self.layout.dtype == dtype and self.weights is None
        return is_plain and bool((np.abs(units.centre) <= MILD_MEAN * units.spread).all())

    def _product(self, shift: Array | None, remainder: Array, axes: Array, back: bool) -> Array:
        # Each block adds an (m, d) matrix to the total, so it needs several times m rows.
        size = max(self._rows_in(BLOCK_BYTES, axes.itemsize), min(8 * len(axes), 1024))
        size = min(size, _MOST_ROWS, self._rows_in(4 * SLAB_BYTES, axes.itemsize))
        if len(axes) <= _FEW_AXES:
            small = self._rows_in(kernels.SMALL_PRODUCT, max(len(axes), axes.itemsize))
            size = min(size, max(small, 8 * len(axes)))
        parts = self.sweep(lambda run: kernels.product(run, shift, remainder, axes, back), size)
        return reduce(iadd, parts)

    def triangle(self, units: Units) -> Triangle:
        size = max(self._rows_in(BLOCK_BYTES // 8, 8), 4 * self.layout.width)  # QR rereads it.
        parts = self.sweep(lambda run: kernels.triangle(run, units.centre, units.remainder), size)
        return reduce(iadd, parts)

    def is_overwritten_by(self, out: Any, first_row: int = 0) -> bool:
        """Tell whether `out` holds these rows from `first_row` on; refuse any other overlap."""
        return False

    def apply(self, operation: Operation, out: Any = None) -> Any:
        if overwritten := out is not None and self.is_overwritten_by(out):
            # Found halfway, it would leave X half overwritten.
            self.refuse_bad_cell(gaps=operation.takes_gaps)
        shape = (self.n_rows, *operation.shape)
        widest = max(self.layout.width, operation.width)
        if out is None and is_small(self.n_rows * widest):
            with np.errstate(all="ignore"):
                return self._run(operation, self.read(ALL), None, 0).reshape(shape)
        # A block reads the whole map, so a large map needs more rows to make that worthwhile.
        cached = BLOCK_BYTES // ((self.layout.width + operation.width) * operation.working.itemsize)
        size = max(1, cached, min(1024, 2 * operation.map.n_outputs, SLAB_BYTES // widest))
        size = operation.map.rows_at_once or size

        def write(slab: slice, target: Array) -> None:
            for place, values, _ in self.blocks(slab, size):
                rows = slice(place.start - slab.start, place.stop - slab.start)
                # A product clears its result before it has read all of its rows.
                block = values.copy("K") if overwritten else values
                self._run(operation, block, target[rows], place.start)

        alone = sharing.is_brief(self.n_rows, widest)
        if operation.map.kind == "dense" and not self.read_cost:
            alone |= sharing.is_mostly_product(self.n_rows, self.layout.width, operation.width)
        return fill(out, operation, self.slabs(size), write, 1 if alone else None)

    def _run(self, operation: Operation, block: Array, out: Array | None, first_row: int) -> Array:
        try:
            return operation(block, out)
        except FloatingPointError:
            first_row += self.first_row
            check_finite(block, self.layout, first_row, gaps=operation.takes_gaps)
            row = first_row + int(np.nanargmax(np.abs(block))) // block.shape[1]
            fix = "Rescale X" if operation.dtype == DOUBLE else "Pass float64 data"
            raise ValueError(
                f"The result for row {row} overflows {operation.dtype}. {fix}, or correct that row."
            ) from None

    def _rows_in(self, size: int, itemsize: int) -> int:
        return max(1, size // (self.layout.width * itemsize))

    def _totals(self) -> tuple[float, int]:
        """Return the sum of the weights, and the number of rows that carry any."""
        if self.weights is None:
            return float(self.n_rows), self.n_rows
        return float(self.weights.sum()), int(np.count_nonzero(self.weights))

    @np.errstate(all="ignore")
    def _moments_at_once(self, diagonal: bool) -> Moments:
        values, weights, (count, rows) = self.read(ALL), self.weights, self._totals()
        shift = values[0 if weights is None else weights.argmax()].astype(DOUBLE)
        centred = combine(np.subtract, values, shift)
        offset = (np.ones(rows) if weights is None else weights).dot(centred) / (count or 1)
        combine(np.subtract, centred, offset, centred)
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        scatter = np.einsum("ij,ij->j", centred, centred) if diagonal else centred.T.dot(centred)
        return Moments(count, rows, shift, offset, scatter, self.layout)

    @np.errstate(all="ignore")
    def _moments_in_blocks(
        self, sample: Array, dtype: DType, reach: float, diagonal: bool
    ) -> Moments:
        """Sum about a shift, and again in float64 if it was over `reach` spreads from the mean."""
        shift = kernels.near_mean(sample, dtype, reach)
        for _ in range(_MOST_SHIFTS):
            products, sums = self._sums(shift, diagonal)
            roundoff = SINGLE_ROUNDOFF if shift.dtype == SINGLE else ROUNDOFF
            moments = self._centred(shift.astype(DOUBLE), products, sums, roundoff)
            if not np.isfinite(moments.squares).all():
                if shift.dtype == DOUBLE:
                    break
                self.refuse_bad_cell()
                shift = kernels.near_mean(sample, DOUBLE, 1)  # Float32 overflowed.
                continue
            moved = np.abs(moments.offset) > 2 * ROUNDOFF * np.abs(moments.shift)
            away = (moments.count * moments.offset[moved] ** 2 / moments.squares[moved]).max(
                initial=0
            )
            if away <= reach**2:
                return moments if away <= 1 else replace(moments, roundoff=roundoff * (1 + away))
            shift = moments.mean
        return moments

    def _sample(self) -> Array:
        count = min(128, self._rows_in(SLAB_BYTES, 8))
        # Where reading costs, rows from all over would cost a pass. An odd step avoids most cycles.
        return self.read(slice(0, count) if self.slab else slice(0, None, self.n_rows // count | 1))

    def _sums(self, shift: Array, diagonal: bool, exact: bool = False) -> tuple[Array, Array]:
        width = len(shift)
        size = self._rows_in(BLOCK_BYTES, shift.itemsize)
        if not diagonal:
            # Each block adds a d × d matrix to the total, which takes as long as 150 rows do.
            size = max(size, min(16 * width, max(width, 3 * SLAB_BYTES // 2 // shift.nbytes)))
        most = None if diagonal or sharing.has_own_sums(width, self.n_rows) else 1
        longest = _MOST_SQUARED_ROWS if diagonal and shift.dtype == SINGLE else _MOST_ROWS
        size = min(size, _EXACT_ROWS if exact else longest)
        parts = self.sweep(lambda run: kernels.sums(run, shift, diagonal, exact), size, most)
        total = reduce(iadd, parts)
        return total[0] if diagonal else total[:-1], total[-1]

    def _moments_of_bytes(self, diagonal: bool) -> Moments:
        """Multiply 8-bit rows exactly in float32, then move to a shift near the mean, exactly."""
        middle = np.full(self.layout.width, 128 if self.layout.dtype.kind == "u" else 0, SINGLE)
        products, sums = self._sums(middle, diagonal, exact=True)
        step = np.rint(sums / self.n_rows)
        rest = sums - self.n_rows * step
        products -= (
            step * (sums + rest) if diagonal else np.outer(step, sums) + np.outer(rest, step)
        )
        return self._centred(middle + step, products, rest, ROUNDOFF)

    def _centred(self, shift: Array, products: Array, sums: Array, roundoff: float) -> Moments:
        count, rows = self._totals()
        pull = sums / np.sqrt(count or 1)
        if products.ndim == 2:
            subtract_outer(products, pull, pull)
        else:
            products -= pull * pull
        squares = products.reshape(-1)[:: len(pull) + 1] if products.ndim == 2 else products
        np.maximum(squares, 0, out=squares)
        return Moments(count, rows, shift, sums / (count or 1), products, self.layout, roundoff)
