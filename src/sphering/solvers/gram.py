"""The solver for wide data: decompose the n × n Gram matrix Y Yᵀ, and get the axes as Uᵀ Y / σ."""

import numpy as np

from sphering.core.linalg import LARGE_SIZE, eigen, is_partial, orthonormalise, repair
from sphering.core.precision import ROUNDOFF, SINGLE, SINGLE_RANGE, Array, blur
from sphering.core.spectrum import Spectrum, assemble, mark_null, rank_within
from sphering.solvers import pivoted
from sphering.solvers.request import Request, Solution
from sphering.sources.base import Source
from sphering.sources.columns import Columns, columns_of
from sphering.sources.rows import Rows
from sphering.sources.sharing import between_passes

# A Gram matrix adds up the columns, so small ones drown. With spreads further apart than this,
# what looks null or doubtful may be real variance in small columns.
_SIMILAR_UNITS = 1e3

# Axes are orthogonal to about roundoff × λ₁ / λₖ. Those past this are made so again, and all of
# them up to so many multiplications, which take no time.
_ORTHOGONALITY = 1e-10
_SMALL_WORK = 2**24

# A few components are first sought with float32 products: from this many multiplications on, with
# this many spare vectors.
_SINGLE_WORK = 2**33
_SPARE = 14


def solve(source: Source, request: Request) -> Solution:
    """Make a pass for the means, one for the Gram matrix and one for the axes; more to repair."""
    assert isinstance(source, Rows)
    units = request.units(source.moments(precise=True, diagonal=True))
    columns, width = columns_of(source, units, request.center), len(units.live)
    count = request.size(units.rows, width)
    if not (units.live.any() and columns.height):
        return Solution(assemble(np.empty(0), np.empty((0, width)), units, count=count), 1)
    sizes = units.column_variances[units.live]
    mixed = sizes.max() > _SIMILAR_UNITS**2 * sizes.min()

    tried = not mixed and _suits_single(columns, request)
    if tried and (spectrum := _by_single(columns, count)):
        return Solution(spectrum, 3)
    with between_passes(units.rows, width):
        values, left, residual, dropped, passes = _left_axes(columns, request)
    passes += 2 * tried
    # A variance that the repair could not get right, unless it is null, needs the slow route.
    blurred = blur(0, 0, values[0] ** 0.5) > units.layout.grain.tolerance * np.sqrt(values)
    if not (blurred & ((values > 0) | mixed)).any():
        values = values[values > 0]
        axes = np.empty((max(count, len(values)), width))
        found = axes[: len(values)]
        columns.combine(left[: len(values)] / np.sqrt(values)[:, None], found)
        allowed = _ORTHOGONALITY if found.size * len(found) > _SMALL_WORK else 64 * ROUNDOFF
        if (skewed := ROUNDOFF * values[:1] > allowed * values).any():
            orthonormalise(found, int(skewed.argmax()))
        noise = units.noise * units.live
        rank = rank_within(values, found, noise)
        if rank == len(values) or not mixed:
            values = mark_null(values, found, noise, rank)
            spectrum = assemble(
                values, axes, units, residual=residual, count=count, dropped=dropped
            )
            return Solution(spectrum, passes + 2)
        del axes, found
    return Solution(pivoted.decompose(columns, request), passes + 4)


def _suits_single(columns: Columns, request: Request) -> bool:
    units, count = columns.units, request.components
    if not count or columns.source.gpu or columns.source.sparsity:
        return False
    large = columns.height**2 * len(units.live) > _SINGLE_WORK
    in_range = 1 / SINGLE_RANGE < units.total**0.5 < SINGLE_RANGE
    in_range &= not columns.source.has_extreme_weights()
    return large and in_range and is_partial(columns.height, count + _SPARE)


def _by_single(columns: Columns, count: int) -> Spectrum | None:
    """Find the subspace from float32 products, twice as fast, and solve within it in float64.

    That squares the error of the variances. Return None unless each residual is within the promise.
    """
    units, size = columns.units, count + _SPARE
    rough, left = eigen(columns.gram(SINGLE), size)
    spanning = np.empty((size, len(units.live)))
    columns.combine(left[:size], spanning)
    projected = spanning @ spanning.T
    values, turn = eigen(projected)
    kept, residual = values[:count], units.total - values[:count].sum()
    tolerance = units.layout.grain.tolerance
    if kept[-1] <= units.noise[units.live].max() ** 2 or residual < tolerance * units.total:
        return None
    # The products' errors toward the spare vectors are a sample of those toward all the others,
    # which reach axis k in proportion to their own spreads.
    errors = (projected - np.diag(rough[:size]))[:count, count:]
    if ((errors**2).mean(axis=1) * residual / kept > (tolerance * kept) ** 2).any():
        return None
    axes = (turn[:count] / np.sqrt(kept)[:, None]) @ spanning
    return assemble(kept, axes, units, residual=float(residual), count=count)


def _left_axes(columns: Columns, request: Request) -> tuple[Array, Array, float, Array | None, int]:
    """Return the variances needed (0 if surely null), Uᵀ, the residual, its parts, the passes."""
    units, gram = columns.units, columns.gram()
    tolerance, floor = units.layout.grain.tolerance, units.noise[units.live].min() ** 2
    # The fit keeps no moments to find the dropped variances from, so it takes them if it can.
    count = request.components if len(gram) >= LARGE_SIZE else None
    values, left = columns.source.eigen(gram, count)
    error = blur(ROUNDOFF, gram.diagonal().max(), values[0])
    needed, passes = max(1, request.needed(values, units)), 1
    residual = gram.trace() - values[:needed].sum() if needed < len(gram) else 0.0
    settled = (values * tolerance > error) | (values + error < floor)
    clear = needed == len(gram) or residual * tolerance**0.5 > blur(ROUNDOFF, units.total, 0)
    if not (settled[:needed].all() and clear and residual > floor * (len(gram) - needed) - error):
        if len(values) < len(gram):
            values, left = columns.source.eigen(gram)
        if not ((values * tolerance > error) | (values + error < floor)).all():
            values, left = repair(values, left, error, tolerance, columns.products).eigen()
            values, passes = values * (values > blur(0, 0, values[0] ** 0.5) ** 2), 2
        residual = values[needed:] @ (values[needed:] > floor)
    values = np.where(values > floor, values, 0)
    dropped = values[needed:] if len(values) == len(gram) else None
    return values[:needed], left, float(residual), dropped, passes
