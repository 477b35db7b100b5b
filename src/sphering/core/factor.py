"""From a factor F of the covariance, S = FᵀF, to its spectrum, whatever the columns' units."""

import numpy as np

from sphering.core import memory
from sphering.core.linalg import jacobi_svd
from sphering.core.precision import Array, blur
from sphering.core.spectrum import Spectrum, assemble, mark_null
from sphering.core.units import Units

# A plain SVD errs in proportion to the largest column. Past this ratio of spreads, that would show
# in the small columns on the way back, and could make a null axis pass for a real one.
SIMILAR_UNITS = 1e4

# LAPACK's copy, its work space, and both sets of singular vectors twice.
_SVD_MATRICES = 8


def from_factor(
    factor: Array, units: Units, tolerance: float, count: int, rank: int | None = None
) -> Spectrum:
    """Decompose the square `factor`, which has a column for each live column of the data.

    The rank, unless it is known, is the number of singular values of F / ν above 1. Null axes are
    marked only afterwards: noise in a large column can exceed real variance in a small one.
    """
    memory.require_repair(_SVD_MATRICES, len(factor))
    noise = units.noise[units.live]
    if rank is None:
        rank = int((np.linalg.svd(factor / noise, compute_uv=False) > 1).sum())
    spreads, axes = decomposed(factor, units, tolerance, rank)
    return assemble(mark_null(spreads**2, axes, noise, rank), axes, units, count=count)


def decomposed(factor: Array, units: Units, tolerance: float, rank: int) -> tuple[Array, Array]:
    """Return s and Vᵀ of a factor, by a plain SVD if that gets its `rank` real directions right."""
    sizes = np.sqrt(units.column_variances[units.live])
    if sizes.max() <= SIMILAR_UNITS * sizes.min():
        _, spreads, axes = np.linalg.svd(factor, full_matrices=False)
        if blur(0, 0, spreads[0]) <= tolerance * spreads[max(rank - 1, 0)]:
            return spreads, axes
    return jacobi_svd(factor)[1:]
