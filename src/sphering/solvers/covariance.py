"""The solver for tall data: decompose the d × d covariance, and repair it only where it is unsure.

Forming S squares the data's condition. Most data can afford that. Mixed units cannot, but their
correlation is still accurate, so it is factored instead. Near-collinear columns blur that too,
and take a second pass.
"""

from contextlib import nullcontext
from functools import partial

import numpy as np

from sphering.core.factor import from_factor
from sphering.core.linalg import repair, subtract_outer, sure_cholesky
from sphering.core.moments import Moments
from sphering.core.precision import ROUNDOFF, Array, blur
from sphering.core.spectrum import Spectrum, assemble
from sphering.core.units import Units
from sphering.core.whitening import Cholesky
from sphering.solvers.request import Request, Solution
from sphering.sources.base import Source
from sphering.sources.rows import Rows
from sphering.sources.sharing import between_passes

# Float64 products stay under this, even with a mild mean left in. Summing again would gain little.
_FINE_ROUNDOFF = 64 * ROUNDOFF

# Float32 products of columns this small are within a few digits of underflow.
_FAINT_SPREAD = 2.0**-45

# Under this many multiplications a repair costs about a millisecond, so it is made sooner than
# the promise needs, and small problems agree between solvers to this many digits.
_SMALL_JOB = 2**20
_SMALL_JOB_TOLERANCE = 1e-9

# What a single pass puts within this many times its estimated error of zero counts as null.
NULL_MARGIN = 16


class _Coarse(Exception):
    """The products were too coarse for this data."""


def solve(source: Source, request: Request) -> Solution:
    """Make one pass, in float32 if the rows are, and up to two more if that is not enough."""
    moments = source.moments(precise=source.has_extreme_weights())
    # Other sources run code that is not ours, which may want BLAS's threads.
    is_ours = isinstance(source, Rows)
    with between_passes(moments.rows, source.layout.width) if is_ours else nullcontext():
        try:
            return _decompose(source, moments, request, 1)
        except _Coarse:
            del moments
        return _decompose(source, source.moments(precise=True), request, 2)


def _decompose(source: Source, moments: Moments, request: Request, passes: int) -> Solution:
    units = request.units(moments)
    count = request.size(units.rows, len(units.live))
    matrix = _matrix(moments, units, request.center)
    if not len(matrix):
        return Solution(assemble(np.empty(0), matrix, units, count=count), passes, moments)
    coarse = moments.roundoff > _FINE_ROUNDOFF
    can_redo = coarse and source.rereadable and passes == 1
    if can_redo and units.spread.min() < _FAINT_SPREAD:
        raise _Coarse
    tolerance = units.layout.grain.tolerance
    if units.rows * matrix.size < _SMALL_JOB and not coarse:
        tolerance *= _SMALL_JOB_TOLERANCE / 1e-6
    sizes = np.sqrt(matrix.diagonal())
    # The least variance is no more than the least column's, so such units need a factor.
    mixed = count == len(matrix) and blur(0, 0, sizes.max() ** 2) > tolerance * sizes.min() ** 2
    if mixed or request.triangular:
        # No eigenvalue of the correlation is over its trace.
        floor = blur(moments.roundoff, 1, len(matrix)) / tolerance
        floor += (units.noise[units.live] / sizes).max() ** 2
        if (lower := sure_cholesky(matrix, floor)) is not None:
            if request.triangular:
                return Solution(Cholesky(lower, units), passes, moments)
            return Solution(from_factor(lower.T, units, tolerance, count, count), passes, moments)
    if not mixed:
        spectrum = _plain(source, matrix, units, request, moments.roundoff, tolerance, can_redo)
        if spectrum is not None:
            return Solution(spectrum, passes, moments)

    values, axes = source.eigen(matrix / sizes / sizes[:, None])
    error = blur(moments.roundoff, 1, values[0])
    noise = units.noise[units.live] / sizes
    null = values + error < noise.min() ** 2
    rank = len(values) if values[-1] > NULL_MARGIN * error + noise.max() ** 2 else None
    if not source.rereadable or ((values * tolerance > error) | null).all():
        # In mixed units, what is cut from a null direction is missed by the real ones too.
        least = error if source.rereadable else NULL_MARGIN * error
        factor = np.sqrt(np.where(values > least, values, 0))[:, None] * axes
    elif can_redo:
        raise _Coarse
    else:
        factor = repair(values, axes, error, tolerance, partial(_reread, source, units)).factor()
        passes += 1
    return Solution(from_factor(factor * sizes, units, tolerance, count, rank), passes, moments)


def _matrix(moments: Moments, units: Units, center: bool) -> Array:
    """Return the covariance of the live columns, standardised if the units are."""
    matrix = moments.scatter / units.divisor
    if not center:
        pull = moments.mean * np.sqrt(units.weight / units.divisor)
        subtract_outer(matrix, -pull, pull)
    if units.standardised:
        matrix /= units.spread
        matrix /= units.spread[:, None]
    return matrix if units.live.all() else matrix[units.live].compress(units.live, axis=1)


def _plain(
    source: Source,
    matrix: Array,
    units: Units,
    request: Request,
    roundoff: float,
    tolerance: float,
    can_redo: bool,
) -> Spectrum | None:
    """Return the eigendecomposition if each variance needed is surely right or surely null."""
    count = request.size(units.rows, len(units.live))
    values, axes = source.eigen(matrix, None if request.fraction else count)
    needed = request.needed(values, units)
    noise = units.noise if len(matrix) == len(units.live) else units.noise[units.live]
    loads = (axes * axes).dot(matrix.diagonal())
    errors = blur(roundoff, loads, values[0])
    sure = values > np.maximum(errors / tolerance, noise.max() ** 2)
    if len(values) == len(matrix) and sure.all():
        return assemble(values, axes, units, count=count)

    null = values + errors < noise.min() ** 2
    values = np.where(null, 0, values)
    # What is dropped is reported only as a sum, which needs fewer digits.
    if len(values) == len(matrix):
        residual, residual_error = values[needed:].sum(), errors[needed:] @ ~null[needed:]
    elif null.any():
        residual = residual_error = 0.0
    else:
        total = matrix.trace()
        residual, residual_error = total - values[:needed].sum(), blur(roundoff, total, total)
        residual_error += (len(matrix) - needed) * noise.min() ** 2 * tolerance**0.5
    if (sure | null)[:needed].all() and residual_error <= residual * tolerance**0.5:
        dropped = values[needed:] if len(values) == len(matrix) else None
        kept = values[:needed]
        return assemble(kept, axes, units, residual=float(residual), count=count, dropped=dropped)
    if can_redo and (blur(roundoff, loads, 0) > tolerance * values)[:needed].any():
        raise _Coarse
    return None


def _reread(source: Source, units: Units, directions: Array) -> Array:
    """Return the products that `repair` asks for, over the standardised live columns."""
    live, spread = np.flatnonzero(units.live), units.spread[units.live]
    axes = np.zeros((len(directions), len(units.live)))
    axes[:, live] = directions / spread
    products = source.product(units, axes, precise=True) / units.divisor
    return np.hstack([products[:, live] / spread, products[:, len(units.live) :]])
