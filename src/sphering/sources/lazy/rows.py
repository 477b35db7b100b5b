"""Dask arrays and data frames. Each pass is one graph, run by whichever scheduler is in use."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.callbacks import Callback

from sphering.core import memory, progress, threads
from sphering.core.caching import cached_property
from sphering.core.layout import Grain, Layout
from sphering.core.operations import Operation
from sphering.core.precision import Array
from sphering.sources import as_source
from sphering.sources.base import Partitioned, Source, Sum, apply_to_part
from sphering.sources.checks import check_shape, check_type, checked_weights, no_rows
from sphering.sources.frame_libraries import as_frame
from sphering.sources.outputs import MOST_STORED_BYTES, fill
from sphering.sources.overlap import may_overlap
from sphering.sources.rows import ALL, Rows

# How many sums one task merges. A worker holds them all at once, and each may be d × d.
_FAN_IN = 4

# Past this width a pass to count the rows is cheap beside the covariance that it may spare.
_WORTH_COUNTING = 4096


def lazy_rows(data: Any, transposed: bool, sample_weight: Any) -> "LazyRows":
    """Return a Dask array or data frame as a source. Nothing is computed unless weights need it."""
    if not isinstance(data, da.Array):
        check_shape((0,) * (2 - data.ndim) or (0, len(data.columns)))
        if transposed:
            raise TypeError(
                "A Dask frame's samples must be its rows. With sample_axis=1, pass "
                "X.to_dask_array(lengths=True)."
            )
        layout = as_source(data._meta).layout
        return LazyRows(data, layout, None, sample_weight)
    if transposed and data.ndim > 1:
        data = data.transpose(1, 0, *range(2, data.ndim))  # Sparse chunks have no `swapaxes`.
    check_shape(data.shape)
    check_type(data.dtype)
    if math.isnan(sum(data.shape[1:])):
        raise ValueError(
            f"X has samples of shape {data.shape[1:]}, which Dask does not know yet. Call "
            "X.compute_chunk_sizes() first."
        )
    layout = Layout(data.shape[1:], data.dtype, Grain.of(data.dtype))
    kind = WideLazyRows if 0 < data.shape[0] < layout.width else LazyRows
    if max(data.numblocks[1:]) > 1:
        # Joined side by side, chunks may grow too large; rows of unknown number cannot be recut.
        height = {} if math.isnan(data.shape[0]) or not data.shape[0] else {0: "auto"}
        small = data.chunksize[0] * layout.width * data.itemsize <= MOST_STORED_BYTES
        joined = data.rechunk(dict.fromkeys(range(1, data.ndim), -1) | ({} if small else height))
    else:
        joined = data
    source = kind(
        joined, layout, None if math.isnan(data.shape[0]) else joined.chunks[0], sample_weight
    )
    source.given = data
    return source


class LazyRows(Partitioned):
    """A Dask collection whose partitions each hold whole rows, `lengths` of them if that is known.

    Tasks change nothing and sums are merged in a fixed order, so a task that is run again, after
    its worker was lost, leaves the answer the same to the bit.
    """

    read_cost = 2e-9

    def __init__(
        self, data: Any, layout: Layout, lengths: Sequence[int] | None, sample_weight: Any
    ) -> None:
        self.given = self._data = data
        self.layout, self._lengths, self._sample_weight = layout, lengths, sample_weight
        self.n_rows = None if lengths is None else sum(lengths)

    def counted(self) -> Source:
        """Count the rows of a broad array: if they are few, the Gram solver can serve."""
        is_array = isinstance(self.given, da.Array)
        if self.n_rows is None and is_array and self.layout.width > _WORTH_COUNTING:
            return lazy_rows(self.given.copy().compute_chunk_sizes(), False, self._sample_weight)
        return self

    def fold(self, one_pass: Callable[[Source], Sum]) -> Sum:
        total = merged(self._tasks(one_pass, self._weights, skip_empty=True))
        if total is None:
            raise no_rows(self.layout)
        return total

    def apply(self, operation: Operation, out: Any = None) -> Any:
        """Return a lazy array with the same partitions or, given `out`, compute into that."""
        if out is not None:
            self._count()
        tasks = self._tasks(
            partial(apply_to_part, operation), [None] * len(self._parts), skip_empty=False
        )
        lengths: Sequence[float] = self._lengths or [np.nan] * len(tasks)
        parts = [
            da.from_delayed(task, (length, *operation.shape), operation.dtype)
            for task, length in zip(tasks, lengths, strict=True)
        ]
        results = da.concatenate(parts, allow_unknown_chunksizes=True)
        if out is None:
            return results

        # Workers in other processes would write to copies of `out`, so the rows come back here.
        def write(rows: slice, target: Array) -> None:
            target[...] = np.asarray(results[rows]).reshape(target.shape)

        row_bytes = max(1, operation.width * operation.dtype.itemsize)
        step = MOST_STORED_BYTES // row_bytes
        if _reads(list(results.dask.values()), out):
            # A graph may read its rows in any order, so none is written before all are computed.
            memory.require(2 * len(results) * row_bytes, "Working in place", "Pass a separate out.")
            results = results.compute()
        return fill(out, operation, threads.spans(len(results), max(1, step)), write, most=1)

    @cached_property
    def _parts(self) -> list[Any]:
        parts = self._data.to_delayed()
        return list(parts.ravel() if isinstance(parts, np.ndarray) else parts)

    @cached_property
    def _weights(self) -> list[Any]:
        """The weights of each partition. Lazy ones stay lazy."""
        weights, count = self._sample_weight, len(self._parts)
        if not dask.is_dask_collection(weights):
            if np.ndim(weights) == 0:
                return [weights] * count
            lengths = self._count()
            checked: Any = checked_weights(weights, sum(lengths))
            return np.split(checked, np.cumsum(lengths)[:-1])
        weights = weights if isinstance(weights, da.Array) else weights.to_dask_array()
        # With no length known, as for a frame and one of its columns, partitions go pair by pair.
        if not (
            self._lengths is None and math.isnan(weights.size) and weights.numblocks == (count,)
        ):
            lengths = self._count()
            weights = weights.copy().compute_chunk_sizes() if math.isnan(weights.size) else weights
            if not weights.ndim:
                return [weights.compute()] * count
            if weights.shape != (sum(lengths),):
                checked_weights(np.broadcast_to(1.0, weights.shape), sum(lengths))
            weights = weights.rechunk((tuple(lengths),))
        return list(weights.to_delayed())

    def _count(self) -> Sequence[int]:
        """Return the partitions' lengths, at the price of a pass if they are not known."""
        if self._lengths is None:
            self._lengths = dask.compute(*(part.shape[0] for part in self._parts))
            self.n_rows = sum(self._lengths)
        return self._lengths

    def _tasks(
        self, work: Callable[[Source], Any], weights: list[Any], skip_empty: bool
    ) -> list[Any]:
        count = len(self._parts)
        starts = [None] * count if self._lengths is None else accumulate(self._lengths, initial=0)
        job, run = shared(_Job(work, self.layout, skip_empty)), dask.delayed(_Job.run)
        return [
            run(job, *arguments)
            for arguments in zip(self._parts, weights, range(count), starts, strict=False)
        ]


class WideLazyRows(LazyRows, Rows):
    """A Dask array with fewer rows than columns, which the Gram solver reads by columns."""

    n_rows: int

    def __init__(
        self, data: Any, layout: Layout, lengths: Sequence[int] | None, sample_weight: Any
    ) -> None:
        self.weights = checked_weights(sample_weight, data.shape[0])
        super().__init__(data, layout, lengths, self.weights)
        self.slab = data.chunksize[0]

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        part = self.given[rows]
        flat = part if part.ndim == 2 else part.reshape(len(part), self.layout.width)
        return open_part(flat[:, columns].compute()).read(ALL)


@dataclass(frozen=True)
class _Job:
    """What a worker does with one partition."""

    work: Callable[[Source], Any]
    layout: Layout
    skip_empty: bool

    def run(self, values: Any, weights: Any, index: int, start: int | None) -> Any:
        try:
            part = open_part(values, weights)
            self.layout.check(part.layout, "the Dask collection's metadata")
            part.first_row = start or 0
            return None if self.skip_empty and not part.n_rows else self.work(part)
        except ValueError as error:
            counting = ", with rows counted from its start" * (start is None)
            raise ValueError(f"In partition {index}{counting}: {error}") from None


def _reads(node: Any, out: Any) -> bool:
    """Tell whether a part of a graph holds an array or a frame that may lie in `out`."""
    if isinstance(node, list | tuple):
        return any(_reads(each, out) for each in node)
    if (frame := as_frame(node)) is not None:
        return any(_reads(frame.chunks(column), out) for column in range(frame.shape[1]))
    if hasattr(node, "dependencies"):  # One of Dask's tasks, or its wrapper for data.
        return _reads([getattr(node, name, None) for name in ("args", "value")], out)
    return may_overlap(node, out)


def open_part(values: Any, weights: Any = None) -> Rows:
    """Return one computed partition as a source."""
    part = as_source(values, weights)
    assert isinstance(part, Rows)
    return part


def shared(value: Any) -> Any:
    """Put `value` in the graph once, for every task to refer to, without hashing it."""
    return dask.delayed(value, traverse=False, pure=False)


def merged(tasks: list[Any]) -> Any:
    """Compute the tasks, and add up in a tree those of their results that are not None."""
    level, merge = tasks, dask.delayed(_sum)
    while len(level) > 1:
        level = [merge(*level[group]) for group in threads.spans(len(level), _FAN_IN)]
    return computed(tasks, level)[0]


def computed(steps: list[Any], results: list[Any]) -> tuple[Any, ...]:
    """Compute `results` as one pass, which counts the `steps` that a local scheduler finishes."""
    keys = {step.key for step in steps}
    # With a task for each of Dask's own threads, any more would only contend with them.
    alone = threads.reserved(1) if len(steps) >= threads.allowed() else nullcontext()
    with alone, progress.one_pass(len(keys)) as advance:
        # Start, start of state, before a task, after a task, finish. Entering a `Callback` would
        # change Dask's global set, which fits in several threads then leave their callbacks in.
        counter = (None, None, None, lambda key, *_: advance(key in keys), None)
        return dask.compute(*results, callbacks=[*Callback.active, counter])


def _sum(*terms: Any) -> Any:
    present = [term for term in terms if term is not None]
    return reduce(add, present) if present else None
