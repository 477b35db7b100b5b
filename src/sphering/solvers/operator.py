"""The covariance as the iterative solvers see it: something to multiply by, at one pass a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from sphering.core import threads
from sphering.core.linalg import extend_basis, graded_svd, root
from sphering.core.precision import (
    ROUNDOFF,
    SINGLE_RANGE,
    SINGLE_ROUNDOFF,
    SINGLE_TOLERANCE,
    Array,
    blur,
)
from sphering.core.spectrum import Spectrum, assemble, mark_null, rank_within
from sphering.core.units import Units
from sphering.solvers.request import Request, Solution
from sphering.sources.base import Source
from sphering.sources.kernels import Block
from sphering.sources.rows import Rows
from sphering.sources.sums import summed

# How many axes to try first for a fraction of the variance.
_FIRST_GUESS = 16

# Past this many cells, sparse rows are never made dense to measure the residual. Random vectors
# estimate it, this many at a time; spread over r directions, it is then off by about √(2 / 64 r).
_DENSE_CELLS = 2**28
_PROBE_BLOCKS, _PROBE_WIDTH = 4, 16


class Operator(ABC):
    """A symmetric matrix of trace 1 whose eigenvalues are the variances. Vectors are rows.

    Attributes
    ----------
    size : int
    diagonal : ndarray of shape (size,)
    noise : ndarray
        Each live column's rounding noise, on the same scale.
    precise : bool
        Whether products are in float64.
    passes : int
        How often the fit has read the data so far.
    """

    size: int
    diagonal: Array
    noise: Array
    precise: bool
    passes: int
    random: np.random.Generator

    @abstractmethod
    def times(self, vectors: Array) -> Array:
        """Return `vectors` times the matrix."""

    def random_block(self, count: int, basis: Array) -> Array:
        """Return up to `count` random orthonormal rows that are orthogonal to `basis`."""
        start = self.random.standard_normal((min(count, self.size - len(basis)), self.size))
        return extend_basis(start, basis, self.random)


class Covariance(Operator):
    """The covariance of a source's live columns. Products start in float32 where the rows are."""

    def __init__(self, source: Source, request: Request) -> None:
        self.source, extreme = source, source.has_extreme_weights()
        moments = source.moments(precise=extreme, diagonal=True)
        self.units = units = request.units(moments)
        self.passes = 1
        self.size = int(units.live.sum())
        self.diagonal = units.column_variances[units.live] / units.total
        self.noise = units.noise[units.live] / np.sqrt(units.total)
        self.random = generator(request.random_state)
        in_range = 1 / SINGLE_RANGE < units.spread.min() <= units.spread.max() < SINGLE_RANGE
        self.precise = extreme or not in_range or units.layout.grain.tolerance != SINGLE_TOLERANCE
        self._total_roundoff = moments.roundoff
        self.factors, self.trace = units.live / units.scale, units.divisor * units.total
        self._live_columns, self._live_factors = (
            np.flatnonzero(units.live),
            self.factors[units.live],
        )
        self._places = units.live.cumsum() - 1

    def times(self, vectors: Array) -> Array:
        images = self._pass(vectors, self.precise, True).take(self._live_columns, axis=1)
        images *= self._live_factors
        return images

    def rayleigh_ritz(self, basis: Array) -> tuple[Array, Array]:
        """Return the variances and axes within the span of `basis`, by a float64 SVD of Y Vᵀ."""
        factor = root(self._pass(basis, True, False))
        spreads, turn = graded_svd(factor, self.units.layout.grain.tolerance**2)
        return spreads**2, turn @ basis

    def spectrum(self, variances: Array, axes: Array, count: int) -> Spectrum:
        """Mark the null axes, and put what the others leave of the total down as residual."""
        rank = rank_within(variances, axes, self.noise)
        is_whole = rank < count or len(axes) == self.size
        residual = 0.0 if is_whole else self._residual(variances, axes) * self.units.total
        variances = mark_null(variances, axes, self.noise, rank) * self.units.total
        return assemble(variances, axes, self.units, residual=residual, count=count)

    def _residual(self, variances: Array, axes: Array) -> float:
        """Return the variance outside the axes; from the rows, if 1 − Σ λ has too few digits."""
        residual = float(1 - variances.sum())
        roundoff = self._total_roundoff if self.precise else SINGLE_ROUNDOFF
        # It is reported only as a sum, which needs half the digits that a variance does.
        if residual * self.units.layout.grain.tolerance**0.5 < blur(roundoff, 1, 0) / 8:
            residual = self._measure_outside(variances, axes)
        # Under this it is the input's rounding, or that of the products.
        floor = max((self.size - len(axes)) * self.noise.min() ** 2, blur(ROUNDOFF, 1, 0) ** 2)
        return residual if residual > floor else 0.0

    def _measure_outside(self, variances: Array, axes: Array) -> float:
        units = self.units
        if self.source.sparsity and units.rows * len(units.live) > _DENSE_CELLS:
            blocks = (self.random_block(_PROBE_WIDTH, axes) for _ in range(_PROBE_BLOCKS))
            along = [self._pass(block, True, False).diagonal() for block in blocks]
            return float(np.mean(along)) * (self.size - len(axes))
        self.passes += 1
        sums = summed(partial(_sums_outside, units, self._widened(axes, units.live)), self.source)
        sums /= self.trace
        # An axis that is slightly off leaves some of its own variance outside: what it explains.
        cross, real = sums[:-1], variances > 0
        return float(sums[-1].sum() - (np.vecdot(cross, cross)[real] / variances[real]).sum())

    def _pass(self, vectors: Array, precise: bool, back: bool) -> Array:
        self.passes += 1
        axes = self._widened(vectors, self.factors)
        return self.source.product(self.units, axes, precise=precise, back=back) / self.trace

    def _widened(self, vectors: Array, factors: Array) -> Array:
        """Return `vectors` over all the columns, times `factors` that are 0 for constant ones."""
        axes = vectors.take(self._places, axis=1)
        axes *= factors
        return axes


def _sums_outside(units: Units, axes: Array, block: Block) -> Array:
    """With Z = Y axesᵀ and E = Y − Z axes, return ZᵀE above a last row of E's sums of squares."""
    rows = (block.values - units.centre - units.remainder) * (units.live / units.scale)
    if block.weights is not None:
        rows *= np.sqrt(block.weights)[:, None]
    scores = rows @ axes.T
    rows -= scores @ axes
    return np.vstack([scores.T @ rows, np.einsum("ij,ij->j", rows, rows)])


class Gram(Operator):
    """Y Yᵀ of wide sparse rows: the same variances, from vectors with an entry for each row."""

    precise = True

    def __init__(self, covariance: Covariance) -> None:
        from sphering.sources.sparse.rows import SparseRows

        source, units = covariance.source, covariance.units
        assert isinstance(source, SparseRows)
        self.size, self.passes = source.n_rows, covariance.passes
        self.diagonal = np.full(self.size, 1 / self.size)
        self.noise, self.random = covariance.noise, covariance.random
        self._sides, self._live = source.sides(units), units.live
        self._factors = covariance.factors / np.sqrt(covariance.trace)

    def times(self, vectors: Array) -> Array:
        self.passes += 1
        return self._sides.gram(vectors, self._factors)

    def axes(self, vectors: Array) -> Array:
        """Return the axes, each times its spread, that belong to these eigenvectors."""
        self.passes += 1
        axes = self._sides.left(vectors, self._factors)
        return axes if self._live.all() else axes.compress(self._live, axis=1)


def solve_with(
    leading: Callable[[Covariance, int, Request], tuple[Array, Array]],
    source: Source,
    request: Request,
) -> Solution:
    """Find the `leading` axes; for a fraction, twice as many each time until they hold enough."""
    covariance = Covariance(source, request)
    units = covariance.units
    least = request.size(units.rows, len(units.live))
    most = min(covariance.size, units.rows)
    count = min(most, max(1, least) if request.fraction is None else _FIRST_GUESS)
    variances, axes = np.empty(0), np.empty((0, 0))
    while count:
        # Other sources run code that is not ours, which may want BLAS's threads.
        with threads.reserved() if isinstance(source, Rows) else nullcontext():
            variances, axes = leading(covariance, count, request)
        lacking = (request.fraction or 0) - variances.sum()
        if lacking < 0 or count == most or len(variances) < count or not variances[-1]:
            break
        # No further axis holds more than the last one found.
        count = int(min(most, count + max(count, lacking / variances[-1])))
    spectrum = covariance.spectrum(variances, axes, least) if count else None
    return Solution(spectrum or assemble(variances, axes, units, count=least), covariance.passes)


def generator(random_state: Any) -> np.random.Generator:
    """Return a generator for a seed, a RandomState or a Generator. None means the seed 0."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    return np.random.default_rng(0 if random_state is None else random_state)
