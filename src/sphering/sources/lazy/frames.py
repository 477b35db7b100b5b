"""Lazy results as Dask frames."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any

import dask.dataframe as dd
import numpy as np

from sphering.sources.frames import to_frame


def to_lazy_frame(
    values: Any, names: Sequence[str] | None, like: Any, run: Callable[[Any], Any]
) -> Any:
    """Return the lazy array `values`, which is `run(like)`, as a Dask frame."""
    width = math.prod(values.shape[1:])
    if isinstance(like, dd.DataFrame):
        # Dask's optimiser regroups a frame's partitions to suit each use. Only a function of
        # `like`'s own partitions is sure to keep each result beside its row's index.
        empty = to_frame(np.empty((0, width), values.dtype), names, "pandas", like._meta)
        work = partial(_of_partition, run, names, values.dtype)
        return like.map_partitions(work, meta=empty, enforce_metadata=False)
    if values.ndim > 2:
        merged_axes = list(range(2, values.ndim))
        flatten, chunks = methodcaller("reshape", -1, width), (values.chunks[0], (width,))
        values = values.map_blocks(
            flatten, chunks=chunks, drop_axis=merged_axes, dtype=values.dtype
        )
    return dd.from_dask_array(values, None if names is None else list(names))


def _of_partition(
    run: Callable[[Any], Any], names: Sequence[str] | None, dtype: Any, part: Any
) -> Any:
    return to_frame(run(part).astype(dtype, copy=False), names, "pandas", part)
