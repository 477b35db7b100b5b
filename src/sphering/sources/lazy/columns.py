"""Wide Dask arrays: the Gram solver's products, made on the workers a band of columns at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from operator import methodcaller
from typing import Any

import dask
import numpy as np

from sphering.core.precision import Array, DType
from sphering.core.units import Units
from sphering.sources.columns import Columns
from sphering.sources.lazy.rows import WideLazyRows, computed, merged, open_part, shared
from sphering.sources.outputs import MOST_STORED_BYTES


class LazyColumns(Columns):
    """Each task makes plain `Columns` of its band, and the bands' products add up or line up."""

    source: WideLazyRows

    def _raw_gram(self, dtype: DType) -> Array:
        return merged(self._tasks(methodcaller("_raw_gram", dtype))[1])

    def _raw_products(self, inflated: Array) -> Array:
        return merged(self._tasks(methodcaller("_raw_products", inflated))[1])

    def _raw_combine(self, inflated: Array, out: Array) -> None:
        places, tasks = self._tasks(partial(_combined, inflated))
        for place, result in zip(places, computed(tasks, tasks), strict=True):
            out[:, place] = result

    def _tasks(self, work: Callable[[Columns], Array]) -> tuple[list[slice], list[Any]]:
        array = self.source.given
        inner = math.prod(array.shape[2:])
        # Keep as many tasks as the array has chunks, unless they would be too large.
        most = MOST_STORED_BYTES // (len(array) * inner * array.itemsize)
        step = max(1, min(most, math.ceil(array.shape[1] / array.npartitions)))
        bands = array.rechunk((-1, step, *[-1] * (array.ndim - 2)))
        edges = accumulate((length * inner for length in bands.chunks[1]), initial=0)
        places = [slice(*edge) for edge in pairwise(edges)]
        job = shared(_Job(work, self.units, self.source.weights))
        run = dask.delayed(_Job.run)
        parts = zip(bands.to_delayed().ravel(), places, strict=True)
        return places, [run(job, part, place.start, place.stop) for part, place in parts]


@dataclass(frozen=True)
class _Job:
    """What a worker does with one band."""

    work: Callable[[Columns], Array]
    units: Units
    weights: Array | None

    def run(self, values: Any, start: int, stop: int) -> Array:
        part = open_part(values, self.weights)
        fields = self.units._asdict().items()
        band = {name: each[start:stop] for name, each in fields if isinstance(each, np.ndarray)}
        return self.work(Columns(part, self.units._replace(**band), center=False))  # type: ignore[arg-type]


def _combined(inflated: Array, columns: Columns) -> Array:
    out = np.empty((len(inflated), columns.source.layout.width))
    columns._raw_combine(inflated, out)
    return out
