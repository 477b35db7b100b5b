"""A pass that adds up any function of the blocks of rows."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from sphering.sources.base import Partitioned, Source, Sum
from sphering.sources.checks import is_tensor, no_rows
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


def mean_of_rows(results: Any) -> float:
    """Return the mean of one result for each row, of any kind of array, but for the NaN ones."""
    if is_tensor(results):
        from sphering.sources.tensors.hosted import host_vector

        results = host_vector(results)
    # Stacked, the two sums of a lazy array take one pass.
    total, count = np.asarray(np.stack([np.nansum(results), np.sum(~np.isnan(results))]))
    if not count:
        raise ValueError("X has 0 sample(s) with all their cells. Pass some whole rows.")
    return float(total / count)
