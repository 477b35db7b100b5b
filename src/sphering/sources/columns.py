"""Wide data, read a block of columns at a time."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from operator import iadd
from typing import TypeVar

import numpy as np

from sphering.core import progress, threads
from sphering.core.precision import DOUBLE, Array, DType
from sphering.core.units import Units
from sphering.sources.base import Partitioned
from sphering.sources.rows import ALL, BLOCK_BYTES, SLAB_BYTES, Rows
from sphering.sources.sharing import has_own_sums, is_brief, is_mostly_product

Result = TypeVar("Result")


class Columns:
    """The matrix Y whose YᵀY is the covariance: centred, weighted, scaled, constants zeroed.

    Centred rows add up to zero, so they span one dimension fewer than their number. A reflection
    drops that dimension exactly, along with any error in the mean, and leaves Y `height` rows.
    """

    def __init__(self, source: Rows, units: Units, center: bool) -> None:
        self.source, self.units = source, units
        weights = source.weights
        self._kept = ALL if weights is None else np.flatnonzero(weights)
        self._roots = None if weights is None else np.sqrt(weights[self._kept])[:, None]
        self._factors = units.live / units.scale
        self._mirror = None
        if center:
            self._mirror = np.ones(units.rows) if self._roots is None else self._roots[:, 0].copy()
            self._mirror /= np.sqrt(units.weight)
            self._mirror[-1] += 1
        self.height = units.rows - center

    def block(self, place: slice) -> Array:
        """Return these columns of Y."""
        raw = self._raw(place, self.source.read(ALL, place), DOUBLE)
        return self._deflate(raw) / np.sqrt(self.units.divisor)

    def gram(self, dtype: DType = DOUBLE) -> Array:
        """Return Y Yᵀ, from products in `dtype`."""
        gram = self._raw_gram(dtype)
        if self._mirror is None:
            return gram / self.units.divisor
        # Reflecting both sides of G subtracts m pᵀ + p mᵀ from it.
        mirror, length = self._mirror, self._mirror[-1]
        pull = gram @ mirror / length
        pair = np.array([mirror, pull - mirror * (mirror @ pull / (2 * length))])[:, :-1]
        deflated = pair.T @ pair[::-1].copy()
        np.subtract(gram[:-1, :-1], deflated, out=deflated)
        return np.divide(deflated, self.units.divisor, out=deflated)

    def combine(self, left: Array, out: Array) -> None:
        """Write `left` @ Y to `out`."""
        self._raw_combine(self._inflate(left), out)

    def products(self, left: Array) -> Array:
        """With Z = `left` @ Y, return [Z Yᵀ, Z Zᵀ]."""
        total = self._raw_products(self._inflate(left))
        cross = self._deflate(total[:, : self.units.rows].T).T / np.sqrt(self.units.divisor)
        return np.hstack([cross, total[:, self.units.rows :]])

    def _raw_gram(self, dtype: DType) -> Array:
        def work(blocks: Iterator[tuple[slice, Array]]) -> Array:
            products = (np.dot(block, block.T) for _, block in blocks)
            return reduce(iadd, products, next(products).astype(DOUBLE, copy=False))

        rows, width = self.units.rows, len(self._factors)
        return reduce(iadd, self._sweep(work, dtype, rows, alone=not has_own_sums(rows, width)))

    def _raw_combine(self, inflated: Array, out: Array) -> None:
        def work(blocks: Iterator[tuple[slice, Array]]) -> None:
            for place, block in blocks:
                np.matmul(inflated, block, out=out[:, place])

        alone = not self.source.read_cost and is_mostly_product(out.shape[1], *inflated.shape)
        self._sweep(work, DOUBLE, len(inflated), alone=alone, any_order=True, centred=False)

    def _raw_products(self, inflated: Array) -> Array:
        def work(blocks: Iterator[tuple[slice, Array]]) -> Array:
            total = np.zeros((len(inflated), self.units.rows + len(inflated)))
            for _, block in blocks:
                mixed = inflated @ block
                total += np.hstack([mixed @ block.T, mixed @ mixed.T])
            return total

        return reduce(iadd, self._sweep(work, DOUBLE, len(inflated), centred=False))

    def _sweep(
        self,
        work: Callable[[Iterator[tuple[slice, Array]]], Result],
        dtype: DType,
        depth: int,
        *,
        alone: bool = False,
        any_order: bool = False,
        centred: bool = True,
    ) -> list[Result]:
        """Share out blocks of columns, each of which `work` multiplies by `depth` rows.

        Rows from `_inflate` cancel the mean themselves, so their blocks need not be `centred`.
        """
        is_plain = not centred and (self._factors == 1).all()
        as_stored = is_plain and self.source.can_keep_mean(self.units, dtype)

        def blocks(bands: Iterator[slice]) -> Iterator[tuple[slice, Array]]:
            buffer = np.empty(rows * min(step, width), dtype)
            for band in bands:
                for place, values in self.source.column_blocks(band, step):
                    in_place = as_stored and values.itemsize in values.strides
                    yield place, values if in_place else self._raw(place, values, dtype, buffer)

        rows, width, band = self.units.rows, len(self._factors), self.source.band
        # A block also reads or writes a `depth` × n matrix, as slowly as it does 150 columns.
        line = rows * dtype.itemsize
        step = max(512, BLOCK_BYTES // line, depth, min(8 * depth, 2 * SLAB_BYTES // line))
        step = math.ceil(width / max(1, round(width / step)))
        most = 1 if alone or is_brief(rows, width) else None
        bands = threads.spans(width, band) if band else threads.even_spans(width, step)
        return progress.share(lambda run: work(blocks(run)), bands, most, any_order=any_order)

    def _raw(
        self, place: slice | Array, values: Array, dtype: DType, buffer: Array | None = None
    ) -> Array:
        """Return these columns before the reflection and the divisor, which cost less after."""
        values = values[self._kept]
        block = np.empty(values.size, dtype) if buffer is None else buffer[: values.size]
        by_column = abs(values.strides[0]) < abs(values.strides[1])
        block = block.reshape(values.shape, order="F" if by_column else "C")
        np.subtract(values, self.units.centre[place], out=block)
        if (self._factors[place] != 1).any():
            block *= self._factors[place]
        if self._roots is not None:
            block *= self._roots
        return block

    def _deflate(self, rows: Array) -> Array:
        if self._mirror is None:
            return rows
        return rows[:-1] - np.outer(self._mirror[:-1], self._mirror @ rows / self._mirror[-1])

    def _inflate(self, left: Array) -> Array:
        """Return L with L @ raw columns = `left` @ Y."""
        if self._mirror is not None:
            along = left @ self._mirror[:-1] / self._mirror[-1]
            inflated = np.empty_like(left, shape=(len(left), self.units.rows))
            np.multiply(-along[:, None], self._mirror, out=inflated)
            inflated[:, :-1] += left
            return np.divide(inflated, np.sqrt(self.units.divisor), out=inflated)
        return left / np.sqrt(self.units.divisor)


def columns_of(source: Rows, units: Units, center: bool) -> Columns:
    """Return the columns of `source`, to be multiplied where it lives."""
    if isinstance(source, Partitioned):
        from sphering.sources.lazy.columns import LazyColumns

        return LazyColumns(source, units, center)
    if source.sparsity and source.sparsity.gram < np.inf:
        from sphering.sources.sparse.columns import SparseColumns

        return SparseColumns(source, units, center)
    if source.device is not None:
        from sphering.sources.tensors.columns import DeviceColumns
        from sphering.sources.tensors.rows import DeviceRows

        if isinstance(source, DeviceRows):
            return DeviceColumns(source, units, center)
    return Columns(source, units, center)
