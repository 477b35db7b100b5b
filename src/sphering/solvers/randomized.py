"""The random projection: a fixed number of passes from a random start. It approximates.

This is the subspace iteration of Halko, Martinsson and Tropp (2011), with scikit-learn's defaults.
"""

import numpy as np

from sphering.core.precision import Array
from sphering.solvers.operator import Covariance, solve_with
from sphering.solvers.request import Request, Solution
from sphering.sources.base import Source


def solve(source: Source, request: Request) -> Solution:
    """Make `iterated_power` + 3 passes."""
    return solve_with(_leading, source, request)


def iterations(request: Request, count: int, smaller_side: int) -> int:
    """Return the number of products with the covariance."""
    if request.iterated_power is not None:
        return request.iterated_power + 1
    return 8 if count < 0.1 * smaller_side else 5


def _leading(covariance: Covariance, count: int, request: Request) -> tuple[Array, Array]:
    nothing = np.empty((0, covariance.size))
    basis = covariance.random_block(count + request.n_oversamples, nothing)
    for _ in range(iterations(request, count, min(covariance.size, covariance.units.rows))):
        # Householder's QR keeps the order of the rows, so that they turn into the axes one by one.
        basis = np.linalg.qr(covariance.times(basis).T)[0].T
    variances, axes = covariance.rayleigh_ritz(basis)
    return variances[:count], axes[:count]
