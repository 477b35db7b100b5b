"""A pass that adds up any function of the blocks of rows."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add

from sphering.sources.base import Partitioned, Source, Sum
from sphering.sources.checks import no_rows
from sphering.sources.kernels import Block
from sphering.sources.rows import BLOCK_BYTES, SLAB_BYTES, Rows

# A block often adds a square matrix to the sum, which few rows would not pay for.
_LEAST_ROWS = 512


def summed(work: Callable[[Block], Sum], source: Source) -> Sum:
    """Return the sum of what `work`, which can be pickled, makes of each block of `source`."""
    if isinstance(source, Partitioned):
        return source.fold(partial(summed, work))
    if not isinstance(source, Rows):
        raise TypeError("This needs the rows themselves. Pass a NumPy array, a frame or Batches.")
    if not source.n_rows:
        raise no_rows(source.layout)

    def run(blocks: Iterator[Block]) -> Sum:
        return reduce(add, map(work, blocks))

    row = 8 * source.layout.width
    size = max(1, BLOCK_BYTES // row, min(_LEAST_ROWS, SLAB_BYTES // row))
    return reduce(add, source.sweep(run, size))
