"""The sums behind the moments of sparse rows, in float64."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from operator import iadd
from typing import TYPE_CHECKING

import numpy as np

from sphering.core import progress
from sphering.core.operations import combine
from sphering.core.precision import DOUBLE, Array
from sphering.sources.kernels import Block
from sphering.sources.kernels import sums as dense_sums
from sphering.sources.sharing import OWN_SUMS_WIDTH
from sphering.sources.sparse.centring import dense_groups
from sphering.sources.sparse.products import lower_square, mirrored, thin
from sphering.sources.sparse.storage import BLOCK_ENTRIES, Entries, block_size, cuts

if TYPE_CHECKING:
    from sphering.sources.sparse.rows import SparseRows


def column_sums(source: "SparseRows", powers: tuple[int, int]) -> Array:
    """Return Σ w xᵖ for each column, for both `powers`."""
    weights = np.ones(source.n_rows) if source.weights is None else source.weights
    entries, size = source.entries, block_size(len(source.entries.values))
    if entries.format == "csc":

        def of_columns(run: Iterator[slice]) -> list[Array]:
            parts = (entries.part(place)[1].merged() for place in run)
            return [_raw_sums(part, weights, powers) for part in parts]

        return np.hstack([*chain(*progress.share(of_columns, entries.cut(size)))])

    def of_rows(slab: slice) -> Array:
        return _raw_sums(entries.rows(slab).merged(), weights[slab], powers)

    slabs = source.cut(max(size, source.layout.width), source.n_rows)
    return _total(of_rows, slabs, source.most_scans)


def full_sums(source: "SparseRows", full: Array, shift: Array) -> Array:
    """Return Σ w y² and Σ w y in the `full` columns, for y = x − shift."""

    def of(slab: slice) -> Array:
        weights = None if source.weights is None else source.weights[slab]
        groups = dense_groups(source.piece(slab), full)
        blocks = ((Block(slab, values, weights), shift[group]) for group, values in groups)
        return np.hstack([dense_sums([block], near, True, False) for block, near in blocks])

    return _total(of, source.product_slabs(1, len(full)), source.most_scans)


def square(source: "SparseRows", full: Array, shift: Array) -> tuple[Array, Array]:
    """Return Σ w y yᵀ and Σ w y, for y = x − shift."""
    width = len(shift)
    # Short sums round less, but each block adds a d × d matrix to the total.
    lines = min(max(2**14, 32 * width), max(width, BLOCK_ENTRIES // (1 + len(full))))
    size = max(block_size(len(source.entries.values)), width * width // 4)

    def work(run: Iterator[slice]) -> Array:
        total = np.zeros((width + 1, width))
        for slab in run:
            entries = source.entries.rows(slab).tidy()
            roots = None if source.weights is None else np.sqrt(source.weights[slab])
            for place in cuts(entries.first, size, lines):
                part, some = entries.rows(place), None if roots is None else roots[place]
                _add_square(part, some, full, shift, source.kernels, total)
        return total

    most = source.most_scans if width <= OWN_SUMS_WIDTH else 1 + (source.kernels is not None)
    total = reduce(iadd, progress.share(work, source.cut(size, lines), most))
    products = mirrored(total[:-1])
    if not len(full):
        return products, total[-1].copy()
    order = np.argsort(np.concatenate([np.delete(np.arange(width), full), full]))
    return products[np.ix_(order, order)], total[-1, order]


def _total(of: Callable[[slice], Array], places: list[slice], most: int | None) -> Array:
    return reduce(iadd, progress.share(lambda run: reduce(iadd, map(of, run)), places, most))


def _raw_sums(entries: Entries, weights: Array, powers: tuple[int, int]) -> Array:
    """Return Σ w xᵖ over each column's entries, for both `powers`. No entry may repeat."""
    entries = entries.T.astype(DOUBLE)
    raised = (entries.values**power if power != 1 else entries.values for power in powers)
    return np.array([entries._replace(values=each).scipy() @ weights for each in raised])


def _add_square(
    entries: Entries, roots: Array | None, full: Array, shift: Array, kernels: object, total: Array
) -> None:
    """Add the lower triangle of Σ w y yᵀ, above a last row Σ w y, to `total`, for y = x − shift.

    `entries` is tidy CSR, and `roots` √w. Only the `full` columns have a shift. In `total` they
    come last.
    """
    count = entries.shape[1] - len(full)
    block = combine(np.subtract, entries.dense(full), shift[full]) if len(full) else None
    if block is not None:
        others = np.delete(np.arange(entries.shape[1]), full)
        entries = Entries.of(entries.scipy()[:, others])
    entries = entries.astype(DOUBLE)
    if roots is not None:
        entries = entries._replace(values=entries.values * roots.repeat(np.diff(entries.first)))
    ones = np.ones(entries.shape[0]) if roots is None else roots
    total[:count, :count] += lower_square(entries, kernels)
    total[-1, :count] += entries.T.scipy() @ ones
    if block is not None:
        if roots is not None:
            block *= roots[:, None]
        total[count:-1, :count] += thin(block, DOUBLE, kernels).times(entries.T).T
        total[count:-1, count:] += block.T @ block
        total[-1, count:] += ones @ block
