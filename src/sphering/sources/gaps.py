"""Sources with missing cells, seen with those rows left out or those cells filled.

Nothing is copied whole: each block is mended as it is read.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from sphering.core.caching import cached_property
from sphering.core.imputer import Imputer
from sphering.core.maps import Map
from sphering.core.moments import Moments
from sphering.core.operations import Operation
from sphering.core.precision import DOUBLE, Array
from sphering.sources.base import Partitioned, Source, Sum
from sphering.sources.kernels import Block
from sphering.sources.rows import ALL, Rows
from sphering.sources.summary import Summary
from sphering.sources.sums import summed

# Seconds that filling takes for each cell read. It steers the planner toward few passes.
_FILLING_COST = 2e-8


def mended(source: Source, imputer: Imputer | None) -> Source:
    """Return `source` with its NaN cells filled by `imputer`.

    With no imputer, a row that has any gets the weight 0, and NaN for its results.
    """
    if isinstance(source, _MendedRows | _MendedParts):
        source = source.given
    if isinstance(source, Partitioned):
        return _MendedParts(source, imputer)
    if isinstance(source, Summary) or not source.may_have_gaps():
        return source
    if not isinstance(source, Rows):
        raise TypeError("Missing cells need a NumPy array, a frame or Batches. Convert X first.")
    return _WholeRows(source, None) if imputer is None else _FilledRows(source, imputer)


class _Mending(Operation):
    """Another operation, on rows that may have missing cells."""

    takes_gaps = True

    def __init__(self, inner: Operation, imputer: Imputer | None) -> None:
        self.map, self.shape, self.width = inner.map, inner.shape, inner.width
        self.dtype, self.working, self.whole_map = inner.dtype, inner.working, inner.whole_map
        self.inner, self.imputer = inner, imputer

    def on(self, map: Map, xp: Any) -> Self:
        return type(self)(self.inner.on(map, xp), self.imputer)

    def compute(self, block: Array, out: Array | None) -> Array:
        if self.imputer is not None:
            return self.inner(self.imputer.filled(block), out)
        whole = ~np.isnan(block).any(axis=1)
        if whole.all():
            return self.inner(block, out)
        if self.dtype.kind != "f":
            raise ValueError(f"{self.dtype} cannot hold the rows that are NaN. Ask for floats.")
        results = self.inner(block[whole])  # Taken first, since `out` may be `block`.
        out = np.empty((len(block), self.width), self.dtype) if out is None else out
        out[whole], out[~whole] = results, np.nan
        return out

    def __call__(self, block: Array, out: Array | None = None) -> Array:
        return self.compute(block, out)  # The inner operation checks the results.


class _MendedRows(Rows):
    def __init__(self, given: Rows, imputer: Imputer | None) -> None:
        self.given, self.imputer = given, imputer
        self.layout, self.n_rows, self.slab = given.layout, given.n_rows, given.slab
        self.band, self.band_cost, self.first_row = given.band, given.band_cost, given.first_row
        self.device = given.device
        self.read_cost = given.read_cost + (0 if imputer is None else _FILLING_COST)

    def apply(self, operation: Operation, out: Any = None) -> Any:
        return self.given.apply(_Mending(operation, self.imputer), out)


class _WholeRows(_MendedRows):
    """Rows keep their places, so that messages can name them. One with a gap weighs nothing."""

    @cached_property
    def _whole(self) -> Array:
        return np.concatenate(summed(_whole_rows, self.given)) if self.n_rows else np.ones(0, bool)

    @cached_property
    def weights(self) -> Array | None:  # type: ignore[override]
        given = self.given.weights
        return given if self._whole.all() else self._whole * (1.0 if given is None else given)

    @cached_property
    def _stand_in(self) -> Array:
        """A whole row, so that an estimate of the mean from a few rows is still near it."""
        first = int(self._whole.argmax())
        return np.nan_to_num(self.given.read(slice(first, first + 1))[0])

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        values, whole = self.given.read(rows, columns), self._whole[rows]
        return values if whole.all() else np.where(whole[:, None], values, self._stand_in[columns])


class _FilledRows(_MendedRows):
    imputer: Imputer

    def __init__(self, given: Rows, imputer: Imputer) -> None:
        super().__init__(given, imputer)
        self.weights = given.weights

    @cached_property
    def _latent(self) -> Array:
        """A block of columns does not hold what its gaps depend on, so wide data needs this."""

        def latent(block: Block) -> list[Array]:
            return [self.imputer.latent(block.values, np.isnan(block.values))]

        return np.concatenate(summed(latent, self.given))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        values = self.given.read(rows, columns)
        if columns == ALL:
            return self.imputer.filled(values)
        expected = self.imputer.expected(self._latent[rows], columns)
        return np.where(np.isnan(values), expected, values.astype(DOUBLE, copy=False))


class _MendedParts(Partitioned):
    def __init__(self, given: Partitioned, imputer: Imputer | None) -> None:
        self.given, self.imputer = given, imputer
        self.layout, self.n_rows, self.rereadable = given.layout, given.n_rows, given.rereadable
        self.device = given.device
        self.read_cost = given.read_cost + (0 if imputer is None else _FILLING_COST)

    def fold(self, one_pass: Callable[[Source], Sum]) -> Sum:
        return self.given.fold(partial(_on_mended, one_pass, self.imputer))

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        moments = super().moments(precise=precise or not self.rereadable, diagonal=diagonal)
        return replace(moments, layout=self.layout.merged(moments.layout, "the first part"))

    def apply(self, operation: Operation, out: Any = None) -> Any:
        return self.given.apply(_Mending(operation, self.imputer), out)


def _on_mended(one_pass: Callable[[Source], Sum], imputer: Imputer | None, part: Source) -> Sum:
    return one_pass(mended(part, imputer))


def _whole_rows(block: Block) -> list[Array]:
    return [np.asarray(~np.isnan(block.values).any(axis=1))]
