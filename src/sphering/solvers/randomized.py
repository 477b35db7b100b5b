"""The random projection: a fixed number of passes from a random start. It approximates.

This is the subspace iteration of Halko, Martinsson and Tropp (2011), with scikit-learn's defaults.
"""

import numpy as np

from sphering.solvers.costs import Cost, JobSize
from sphering.solvers.iterative import Leading, solve_with
from sphering.solvers.operator import Covariance
from sphering.solvers.request import Request, Solution
from sphering.sources.protocol import Source, Traits


def cost(traits: Traits, request: Request) -> Cost | None:
    """Estimate the passes and the memory. The solver runs only if it is asked for."""
    job = JobSize.of(traits, request)
    if not job.suits_iteration:
        return None
    passes = _iterations(request, job.k, min(job.n, job.d)) + 2
    return Cost(passes=passes, floats=8 * job.d * (job.k + request.n_oversamples))


def solve(source: Source, request: Request) -> Solution:
    """Make `iterated_power` + 3 passes."""
    return solve_with(_leading, source, request)


def _iterations(request: Request, count: int, smaller_side: int) -> int:
    """Return the number of products with the covariance."""
    if request.iterated_power is not None:
        return request.iterated_power + 1
    return 8 if count < 0.1 * smaller_side else 5


def _leading(covariance: Covariance, count: int, request: Request) -> Leading:
    basis = covariance.random_block(count + request.n_oversamples)
    for _ in range(_iterations(request, count, min(covariance.size, covariance.stats.rows))):
        # Householder's QR keeps the order of the rows, so that they turn into the axes one by one.
        basis = np.linalg.qr(covariance.times(basis).T)[0].T
    variances, axes = covariance.rayleigh_ritz(basis)
    return Leading(variances[:count], axes[:count], covariance.powers(), axes[:count])
