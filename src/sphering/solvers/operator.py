"""The covariance as the iterative solvers see it: something to multiply by, at one pass a time."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from sphering.core import progress, threads
from sphering.core.linalg import extend_basis, graded_svd, root
from sphering.core.precision import SINGLE_ROUNDOFF, SINGLE_TOLERANCE, Array, blur
from sphering.core.spectrum import Spectrum, assemble, mark_null, rank_within
from sphering.solvers.request import Request, Solution
from sphering.sources.base import Source
from sphering.sources.rows import Rows

# Products of two spreads within this range, summed over the rows, stay well inside float32's.
_SINGLE_RANGE = 2.0**35

# How many axes to try first for a fraction of the variance.
_FIRST_GUESS = 16


class Covariance:
    """The covariance of a source's live columns, scaled to a total variance of 1.

    Vectors are rows with an entry for each live column.

    Attributes
    ----------
    precise : bool
        Whether products are in float64. They start in float32 where the rows are.
    """

    def __init__(self, source: Source, request: Request) -> None:
        self.source = source
        moments = source.moments(precise=False, diagonal=True)
        self.units = units = request.units(moments)
        self.passes = 1
        self.size = int(units.live.sum())
        self.diagonal = units.column_variances[units.live] / units.total
        self.noise = units.noise[units.live] / np.sqrt(units.total)
        self.random = generator(request.random_state)
        in_range = 1 / _SINGLE_RANGE < units.spread.min() <= units.spread.max() < _SINGLE_RANGE
        self.precise = not (in_range and units.layout.grain.tolerance == SINGLE_TOLERANCE)
        self._total_roundoff = moments.roundoff

    def times(self, vectors: Array) -> Array:
        """Return `vectors` @ S."""
        width = len(self.units.live)
        images = self._pass(vectors, self.precise, True)[:, :width] / self.units.scale
        return images if self.size == width else images[:, self.units.live]

    def random_block(self, count: int, basis: Array) -> Array:
        """Return up to `count` random orthonormal rows that are orthogonal to `basis`."""
        start = self.random.standard_normal((min(count, self.size - len(basis)), self.size))
        return extend_basis(start, basis, self.random)

    def rayleigh_ritz(self, basis: Array) -> tuple[Array, Array]:
        """Return the variances and axes within the span of `basis`, by a float64 SVD of Y Vᵀ."""
        factor = root(self._pass(basis, True, False))
        spreads, turn = graded_svd(factor, self.units.layout.grain.tolerance**2)
        return spreads**2, turn @ basis

    def spectrum(self, variances: Array, axes: Array, count: int) -> Spectrum:
        """Mark the null axes, and put what the others leave of the total down as residual."""
        rank = rank_within(variances, axes, self.noise)
        residual = 1 - variances.sum()
        variances = mark_null(variances, axes, self.noise, rank) * self.units.total
        roundoff = self._total_roundoff if self.precise else SINGLE_ROUNDOFF
        # The difference of two totals shows nothing under their rounding, or the input's.
        floor = max(blur(roundoff, 1, 0) / 8, (self.size - len(axes)) * self.noise.min() ** 2)
        if rank < count or len(axes) == self.size or residual < floor:
            residual = 0.0
        residual *= self.units.total
        return assemble(variances, axes, self.units, residual=float(residual), count=count)

    def _pass(self, vectors: Array, precise: bool, back: bool) -> Array:
        units = self.units
        axes = np.zeros((len(vectors), len(units.live)))
        axes[:, units.live if self.size < len(units.live) else slice(None)] = vectors
        self.passes += 1
        product = self.source.product(units, axes / units.scale, precise=precise, back=back)
        return product / (units.divisor * units.total)


class Gram(Covariance):
    """Y Yᵀ of wide sparse rows: the same variances, from vectors with an entry for each row."""

    def __init__(self, covariance: Covariance) -> None:
        from sphering.sources.sparse.columns import SparseSides
        from sphering.sources.sparse.rows import SparseRows

        self.__dict__.update(covariance.__dict__)
        assert isinstance(self.source, SparseRows)
        self.size, self.precise = self.source.n_rows, True
        self.diagonal = np.full(self.size, 1 / self.size)
        self._sides = SparseSides(self.source, self.units)
        length = np.sqrt(self.units.divisor * self.units.total)
        self._factors = (self.units.live / self.units.scale / length)[:, None]

    def times(self, vectors: Array) -> Array:
        return self._sides.right(self._back(vectors) * self._factors).T

    def axes(self, vectors: Array) -> Array:
        """Return the axes, each times its spread, that belong to these eigenvectors."""
        return self._back(vectors)[self.units.live].T

    def _back(self, vectors: Array) -> Array:
        self.passes += 1
        with progress.one_pass(1) as advance:
            images = self._sides.left(vectors.T)
            advance(1)
        return np.multiply(images, self._factors, out=images)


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
