"""The solver for wide data: decompose the n × n Gram matrix Y Yᵀ, and get the axes as Uᵀ Y / σ."""

import numpy as np

from sphering.core.linalg import orthonormalise, repaired_root
from sphering.core.precision import ROUNDOFF, Array, blur
from sphering.core.spectrum import assemble, mark_null, rank_within
from sphering.solvers import pivoted
from sphering.solvers.request import Request, Solution
from sphering.sources.base import Source
from sphering.sources.columns import Columns, columns_of
from sphering.sources.rows import Rows

# A Gram matrix adds up the columns, so small ones drown. With spreads further apart than this,
# what looks null or doubtful may be real variance in small columns.
_SIMILAR_UNITS = 1e3

# Axes are orthogonal to about roundoff × λ₁ / λₖ. Past this they are made so again.
_ORTHOGONALITY = 1e-11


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

    values, left, residual, dropped, passes = _left_axes(columns, request)
    # A variance that the repair could not get right, unless it is null, needs the slow route.
    blurred = blur(0, 0, values[0] ** 0.5) > units.layout.grain.tolerance * np.sqrt(values)
    if not (blurred & ((values > 0) | mixed)).any():
        values = values[values > 0]
        axes = np.empty((max(count, len(values)), width))
        found = axes[: len(values)]
        columns.combine(left[: len(values)] / np.sqrt(values)[:, None], found)
        if len(values) and ROUNDOFF * values[0] > _ORTHOGONALITY * values[-1]:
            orthonormalise(found)
        noise = units.noise * units.live
        rank = rank_within(values, found, noise)
        if rank == len(values) or not mixed:
            values = mark_null(values, found, noise, rank)
            spectrum = assemble(values, axes, units, residual=residual, count=count, dropped=dropped)
            return Solution(spectrum, passes + 2)
        del axes, found
    return Solution(pivoted.decompose(columns, request), passes + 4)


def _left_axes(columns: Columns, request: Request) -> tuple[Array, Array, float, Array | None, int]:
    """Return the variances needed (0 if surely null), Uᵀ, the residual, its parts, the passes."""
    units, gram = columns.units, columns.gram()
    tolerance, floor = units.layout.grain.tolerance, units.noise[units.live].min() ** 2
    values, left = columns.source.eigen(gram, request.components)
    error = blur(ROUNDOFF, gram.diagonal().max(), values[0])
    needed, passes = max(1, request.needed(values, units)), 1
    residual = gram.trace() - values[:needed].sum() if needed < len(gram) else 0.0
    settled = (values * tolerance > error) | (values + error < floor)
    clear = needed == len(gram) or residual * tolerance**0.5 > blur(ROUNDOFF, units.total, 0)
    if not (settled[:needed].all() and clear and residual > floor * (len(gram) - needed) - error):
        if len(values) < len(gram):
            values, left = columns.source.eigen(gram)
        if not ((values * tolerance > error) | (values + error < floor)).all():
            factor = repaired_root(values, left, error, tolerance, columns.products)
            _, spreads, left = np.linalg.svd(factor)
            values, passes = np.where(spreads > 2 * blur(0, 0, spreads[0]), spreads**2, 0), 2
        residual = values[needed:] @ (values[needed:] > floor)
    values = np.where(values > floor, values, 0)
    dropped = values[needed:] if len(values) == len(gram) else None
    return values[:needed], left, float(residual), dropped, passes
