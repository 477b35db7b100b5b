"""What imputation must know of the cells that are present, before it fills any."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from sphering.core.layout import Layout
from sphering.core.precision import DOUBLE, Array
from sphering.sources.base import Source
from sphering.sources.checks import check_finite
from sphering.sources.kernels import Block
from sphering.sources.sums import summed

# A row's key comes from where its cells lie in their columns' ranges, in this many steps. The
# number is irrational, so that round values do not fall on the edge of a step.
_STEPS = 1e5 * np.pi


@dataclass(frozen=True, eq=False)
class Census:
    """For each column: the weight and the weighted sum of its cells, the least and the greatest."""

    weights: Array
    sums: Array
    least: Array
    greatest: Array

    @property
    def mean(self) -> Array:
        """The mean of the cells present. That of a constant column is exact."""
        return np.clip(self.sums / self.weights, self.least, self.greatest)

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.weights + other.weights,
            self.sums + other.sums,
            np.fmin(self.least, other.least),
            np.fmax(self.greatest, other.greatest),
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """The distinct rows that have the least keys, in that order, and how full all the rows are.

    Keys depend on a row's values alone, so neither order, batches nor units change the sample.

    Attributes
    ----------
    fullness : ndarray of shape (d + 1,)
        The weight of the rows that have 0, 1, … cells among the columns that vary.
    """

    keys: Array
    rows: Array
    fullness: Array
    size: int

    def __add__(self, other: "Sample") -> "Sample":
        keys, rows = np.concatenate([self.keys, other.keys]), np.vstack([self.rows, other.rows])
        return _least_keys(keys, rows, self.fullness + other.fullness, self.size)


def take_census(source: Source) -> Census:
    """Make one pass. Refuse an infinite cell, and a column that has no cell at all."""
    census = summed(partial(_count, source.layout), source)
    if not census.weights.any():
        raise ValueError("X has no cell to impute from: each is missing, or its weight is zero.")
    if not census.weights.all():
        raise ValueError(
            f"Every cell of {source.layout.label(int(census.weights.argmin()))} is missing, so "
            "there is nothing to impute it from. Leave that column out."
        )
    return census


def take_sample(source: Source, census: Census, size: int) -> Sample:
    """Make one pass, for up to `size` rows."""
    mixers = np.random.default_rng(0).integers(2**64, size=len(census.sums), dtype=np.uint64)
    return summed(partial(_sample, census, mixers, size), source)


def _weighted(block: Block) -> tuple[Array, Array]:
    """Return the rows that carry weight, in float64, and their weights."""
    values = block.values.astype(DOUBLE, copy=False)
    if block.weights is None:
        return values, np.ones(len(values))
    return values[block.weights > 0], block.weights[block.weights > 0]


def _count(layout: Layout, block: Block) -> Census:
    check_finite(block.values, layout, block.place.start, gaps=True)
    values, weights = _weighted(block)
    present = ~np.isnan(values)
    return Census(
        weights @ present,
        weights @ np.where(present, values, 0),
        np.fmin.reduce(values, axis=0, initial=np.inf),
        np.fmax.reduce(values, axis=0, initial=-np.inf),
    )


def _sample(census: Census, mixers: Array, size: int, block: Block) -> Sample:
    values, weights = _weighted(block)
    present, ranges = ~np.isnan(values), census.greatest - census.least
    steps = (values - census.least) * (_STEPS / np.where(ranges > 0, ranges, 1))
    keys = np.where(present, steps + 1.5, 0).astype(np.uint64) @ mixers
    counts = np.count_nonzero(present & (ranges > 0), axis=1)
    return _least_keys(keys, values, np.bincount(counts, weights, len(ranges) + 1), size)


def _least_keys(keys: Array, rows: Array, fullness: Array, size: int) -> Sample:
    keys, places = np.unique(keys, return_index=True)
    return Sample(keys[:size], rows[places[:size]], fullness, size)
