"""Passes that treat each block of columns as a source of its own, all in one reading."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from sphering.core import threads
from sphering.core.block_moments import BlockMoments
from sphering.core.linalg import upper_triangle
from sphering.core.local_maps import PIECE_CELLS
from sphering.core.partition import Partition, Region
from sphering.core.precision import DOUBLE, Array
from sphering.core.units import Units
from sphering.sources.base import Partitioned, Source, Triangle
from sphering.sources.rows import Rows
from sphering.sources.windows import as_rows

_OWNER = "BlockWhitener"

# Each slab adds to every block's matrix, so it has this many rows, if they fit in this many bytes.
_SLAB_ROWS = 4096
_SLAB_BYTES = 2**27


def block_moments(partition: Partition, source: Source) -> BlockMoments:
    """Return the moments of each block, in float64."""
    if isinstance(source, Partitioned):
        return source.fold(partial(block_moments, partition))
    rows = as_rows(source, _OWNER)
    diagonal = rows.moments(precise=True, diagonal=True)
    blocks = [np.zeros((each.blocks, each.width, each.width)) for each in partition.regions]

    def add(region: int, place: slice, stack: Array) -> None:
        blocks[region][place] += stack.mT @ stack

    _visit(rows, partition, range(len(blocks)), diagonal.shift, diagonal.offset, add)
    return BlockMoments.of(diagonal, partition, blocks)


def block_triangles(
    partition: Partition, region: int, chosen: Array, units: Units, source: Source
) -> Triangle:
    """Return the R of Y = QR for the blocks of a region that the mask `chosen` marks: (m, b, b)."""
    if isinstance(source, Partitioned):
        return source.fold(partial(block_triangles, partition, region, chosen, units))
    width, numbers = partition.regions[region].width, np.cumsum(chosen) - 1
    triangles = np.zeros((int(chosen.sum()), width, width))

    def add(_: int, place: slice, stack: Array) -> None:
        if (wanted := chosen[place]).any():
            at = numbers[place][wanted]
            triangles[at] = upper_triangle(np.concatenate([triangles[at], stack[wanted]], axis=1))

    _visit(
        as_rows(source, _OWNER),
        partition,
        range(region, region + 1),
        units.centre,
        units.remainder,
        add,
    )
    return Triangle(triangles)


def _visit(
    rows: Rows,
    partition: Partition,
    regions: range,
    centre: Array,
    remainder: Array,
    add: Callable[[int, slice, Array], None],
) -> None:
    """Call `add(region, tiles, Y)` with Y = √w (x − centre − remainder), of shape (g, n, b).

    Threads share the tiles, not the rows, so that there is only one copy of the totals.
    """
    width = rows.layout.width
    size = max(_SLAB_ROWS, 8 * PIECE_CELLS // width)
    size = max(1, min(size, _SLAB_BYTES // (width * rows.layout.dtype.itemsize)))
    shifts = partition.samples(np.stack([centre, remainder]))

    def work(
        samples: Array, roots: Array | None, pieces: Iterator[tuple[int, slice, Region]]
    ) -> None:
        for region, place, piece in pieces:
            stack, shift = piece.stack(samples).astype(DOUBLE), piece.stack(shifts)
            stack -= shift[:, :1]
            stack -= shift[:, 1:]
            if roots is not None:
                stack *= roots
            add(region, place, stack)

    for slab in threads.spans(rows.n_rows, size):
        count = slab.stop - slab.start
        roots = None if rows.weights is None else np.sqrt(rows.weights[slab])[:, None]
        pieces = [
            (number, *piece)
            for number in regions
            for region in [partition.regions[number]]
            for piece in region.pieces(PIECE_CELLS // (max(count, region.width) * region.width))
        ]
        threads.share(partial(work, partition.samples(rows.read(slab)), roots), pieces)
