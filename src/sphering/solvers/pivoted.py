"""Wide data in any units: a pivoted QR of Yᵀ by blocks, then an SVD of the small triangle.

Sorting the features by size and pivoting makes each feature's error relative to that feature,
so that variance in small columns survives beside large ones (Cox and Higham, 1998).
"""

import math

import numpy as np

from sphering.core import threads
from sphering.core.factor import decomposed
from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum, assemble, mark_null, rank_within
from sphering.solvers.request import Request
from sphering.sources.base import Triangle
from sphering.sources.columns import Columns


def decompose(columns: Columns, request: Request) -> Spectrum:
    """Factor each block, then the stack of their triangles; read the blocks again for the axes."""
    units, height = columns.units, columns.height
    width = len(units.live)
    count = request.size(units.rows, width)
    # Blocks of √(n d) columns make the stack and one block equally small.
    places = threads.spans(width, max(math.isqrt(height * width), 2048))
    places = [place for place in places if height and units.live[place].any()]
    if not places:
        return assemble(np.empty(0), np.empty((0, width)), units, count=count)

    def features(place: slice) -> Array:
        return columns.block(place).T[units.live[place]]

    triangles, over_noise = [], Triangle(np.empty((0, height)))
    for place in places:
        block = features(place)
        triangles.append(_factor(block)[1])
        over_noise += Triangle(block / units.noise[place][units.live[place], None])
    rank = int((np.linalg.svd(over_noise.matrix, compute_uv=False) > 1).sum())
    stack_basis, triangle = _factor(np.vstack(triangles))
    spreads, turn = decomposed(triangle.T, units, units.layout.grain.tolerance * 1e-3, rank)

    # Which axes are null shows only from the axes, and any of those may rank among the leading.
    noisy = spreads > units.noise[units.live].min()
    needed = request.needed(spreads**2, units) + max(0, int(noisy.sum()) - rank)
    found = min(len(spreads), needed)
    axes, mixes = np.zeros((max(count, found), width)), turn[:found] @ stack_basis.T
    edges = np.cumsum([len(each) for each in triangles])[:-1]
    for place, mix in zip(places, np.split(mixes, edges, axis=1), strict=True):
        axes[:found, place][:, units.live[place]] = mix @ _factor(features(place))[0].T
    variances, noise = spreads**2, units.noise * units.live
    real = rank
    if found < len(spreads):
        real = min(rank, rank_within(variances[:found], axes[:found], noise))
    kept = mark_null(variances[:found], axes[:found], noise, real)
    dropped = variances[found:] * noisy[found:] * (real < rank)
    return assemble(kept, axes, units, residual=float(dropped.sum()), count=count, dropped=dropped)


def _factor(matrix: Array) -> tuple[Array, Array]:
    """Return Q and R with Q R = `matrix`. R is a triangle whose columns were put back in place."""
    from scipy.linalg import qr

    order = np.argsort(-np.abs(matrix).max(axis=1), kind="stable")
    basis, triangle, pivots = qr(matrix[order], mode="economic", pivoting=True, check_finite=False)
    return basis[np.argsort(order)], triangle[:, np.argsort(pivots)]
