"""Block Lanczos: a few exact components of large or sparse data, from products alone.

A run builds an orthonormal basis a block at a time, and stops once each wanted Ritz pair has a
small residual. That test misleads over a large range of variances, so a run accepts only those
near its largest; the next run works in what is orthogonal to them.
"""

import math
from collections.abc import Iterable
from functools import reduce
from operator import iadd

import numpy as np

from sphering.core import threads
from sphering.core.linalg import eigen, extend_basis, orthonormalise
from sphering.core.precision import ROUNDOFF, SINGLE_ROUNDOFF, SINGLE_TOLERANCE, Array, blur
from sphering.core.spectrum import rank_within
from sphering.solvers.operator import Covariance, Gram, Operator, solve_with
from sphering.solvers.request import Request, Solution
from sphering.sources.arrays import ArrayRows
from sphering.sources.base import Source

# Wider blocks use the processor better, and narrower ones converge in fewer products.
WIDTH = 16

# A residual r puts the variance within r, and in practice r²/gap, of the truth.
_RESIDUAL_SHARE = 0.1
_ROUNDING_RESIDUAL = 1e-14

# The range of variances that one run accepts, in float32 and in float64.
_RANGE = {False: 1e4, True: 1e8}

# The rounding that reaches a variance, against `blur`'s estimate: this share of the largest
# variance's, and this many times its own columns', since sparse rows are summed one by one.
_LARGEST_SHARE = 0.25
_LONG_SUMS = 8

# Rounding leaks the largest variance into every vector, which blurs those under this share of the
# total. In columns whose spreads are within this ratio, all that it hides is under their noise.
_REACH, _SIMILAR_UNITS = 1e-20, 30

# Whether a direction this near its noise is null depends on axes that Lanczos has not sought.
_NOISE_MARGIN = 100

# Variances this close, in tolerances, look like one to a block.
_TIE = 100

# Up to so many variances, in float64 and in float32, two that close are rare. Past that, a block of
# 2 would often have to start again.
_PAIRED_COUNTS = {False: 48, True: 4}

# Normalising a block whose squared sizes are within this ratio magnifies its overlap with the
# basis, which is rounding, at most 30 times.
_EVEN_BLOCK = 1e-3

# A test of the residuals can cost more than a pass, so it waits until they could have fallen. At
# the end they fall at a pace that would give 10 to 50 digits over the whole run, as measured.
_DIGITS_IN_A_RUN = 24

# A smaller basis is not worth sharing among threads.
_SHARED_CELLS = 2**20

_MOST_PASSES = 2000


class NotConvergedError(np.linalg.LinAlgError):
    """Lanczos made all the passes that it was allowed."""


class OutOfReachError(Exception):
    """Only a solver that factors the data can find these variances. It holds the passes made."""


def solve(source: Source, request: Request) -> Solution:
    """Make as many passes as the gaps between the variances call for."""
    return solve_with(_leading, source, request)


def block_width(source: Source, count: int) -> int:
    """Return how many vectors to multiply at once, to find `count` of them."""
    if source.sparsity and source.n_rows:
        is_crowded = count > _PAIRED_COUNTS[source.layout.grain.tolerance == SINGLE_TOLERANCE]
        return max(source.sparsity.block, 4 * is_crowded)
    # Where reading costs nothing, a quarter of the block halves a pass, and adds only a few.
    is_at_hand = isinstance(source, ArrayRows) and source.slab is None
    return next((width for width in (4, 8) if count <= width and is_at_hand), WIDTH)


def goes_by_rows(source: Source) -> bool:
    """Tell whether the basis is better built of short vectors, with an entry for each row."""
    two_sided = source.sparsity is not None and source.sparsity.two_sided
    return two_sided and source.n_rows is not None and source.n_rows < source.layout.width


def basis_size(count: int, width: int = WIDTH) -> int:
    """Return the most vectors that a run holds before it restarts from its best ones."""
    return 3 * count + 16 * width


def _leading(covariance: Covariance, count: int, request: Request) -> tuple[Array, Array]:
    promised = covariance.units.layout.grain.tolerance
    tolerance = promised * _RESIDUAL_SHARE
    if request.tol is not None:
        rounding = _ROUNDING_RESIDUAL if promised < SINGLE_TOLERANCE else SINGLE_ROUNDOFF
        tolerance = min(tolerance, max(request.tol, rounding))
    limit = request.most_passes or _MOST_PASSES + covariance.passes + count
    variances, locked = np.empty(0), np.empty((0, covariance.size))
    real, width = 0, block_width(covariance.source, count)
    if goes_by_rows(covariance.source) and (
        found := _by_rows(covariance, count, width, tolerance, limit)
    ):
        return found
    while real < count and len(locked) < min(covariance.size, 2 * count + WIDTH):
        values, axes = _run(covariance, locked, count - real, width, tolerance, limit)
        if not len(values):
            break
        if _hides_ties(values, width, max(tolerance, promised * _RESIDUAL_SHARE)):
            width *= 2
            continue
        variances = np.concatenate([variances, values])
        real = rank_within(variances, np.vstack([locked, axes]), covariance.noise)
        if real == count and not len(locked):
            if _is_sharp(covariance, values, axes):
                return values, axes
        elif real < count:
            # One more product damps what these axes hold of far smaller variances.
            covariance.precise = True
            images = covariance.times(axes) / values[:, None]
            axes = extend_basis(images, locked, covariance.random)
        locked = np.vstack([locked, axes])
    variances, axes = covariance.rayleigh_ritz(locked) if len(locked) else (variances, locked)
    if _is_drowned(covariance, variances, axes, count):
        raise OutOfReachError(covariance.passes)
    return variances, axes


def _is_drowned(covariance: Covariance, variances: Array, axes: Array, count: int) -> bool:
    """Tell whether large columns' rounding could pass for small columns' variance, or hide it."""
    if covariance.diagonal.max() <= _SIMILAR_UNITS**2 * covariance.diagonal.min():
        return False
    if len(variances) < count or variances[-1] <= _REACH:
        return True
    return rank_within(variances, axes, _NOISE_MARGIN * covariance.noise) < len(variances)


def _is_sharp(covariance: Covariance, values: Array, axes: Array) -> bool:
    """Tell whether the products' rounding leaves these variances right without a float64 pass."""
    roundoff = ROUNDOFF if covariance.precise else SINGLE_ROUNDOFF
    allowed = covariance.units.layout.grain.tolerance * values
    loads = np.einsum("kj,kj,j->k", axes, axes, covariance.diagonal)
    from_largest = blur(roundoff, values[0], values[0]) * _LARGEST_SHARE
    return bool((np.maximum(blur(roundoff, loads * _LONG_SUMS, 0), from_largest) < allowed).all())


def _by_rows(
    covariance: Covariance, count: int, width: int, tolerance: float, limit: int
) -> tuple[Array, Array] | None:
    """Run on the Gram matrix. Return None if noise or range call for more than one run."""
    gram = Gram(covariance)
    try:
        tie = covariance.units.layout.grain.tolerance * _RESIDUAL_SHARE
        while True:
            values, left = _run(gram, np.empty((0, gram.size)), count, width, tolerance, limit)
            if len(values) < count or values[0] > _RANGE[False] * values[-1]:
                return None
            if values[-1] <= covariance.noise.max() ** 2:
                return None
            if not _hides_ties(values, width, tie):
                break
            width *= 2
        axes = gram.axes(left) / np.sqrt(values)[:, None]
        orthonormalise(axes, 0)
        return values, axes
    finally:
        covariance.passes = gram.passes


def _run(
    matrix: Operator, locked: Array, count: int, width: int, tolerance: float, limit: int
) -> tuple[Array, Array]:
    """Return up to `count` eigenpairs orthogonal to `locked`; none if only null ones are left."""
    block = matrix.random_block(width, locked)
    # Under this, products are rounding: their own, or the input's.
    load = matrix.size * (block * block).mean(axis=0) @ matrix.diagonal
    floor = max((32 * ROUNDOFF) ** 2 * load, 1e-3 * matrix.noise.min() ** 2)
    room = matrix.size - len(locked)
    capacity = min(room, basis_size(count, width))
    store = np.empty((len(locked) + capacity, matrix.size))
    store[: len(locked)] = locked
    basis, projected = store[len(locked) :], np.zeros((capacity, capacity))
    size = steps = recent = 0
    next_test = min(count, WIDTH) // width
    while matrix.passes < limit:
        start, size, steps = size, size + len(block), steps + 1
        basis[start:size] = block
        known = store[: len(locked) + size]
        image = np.ascontiguousarray(matrix.times(block))
        # But for rounding, an image overlaps only the recent blocks. With those taken out first,
        # one projection on the whole basis does the work of two.
        near = _take_out(basis[recent:size], image)
        overlap = _take_out(known, image)
        projected[start:size, :size] = overlap[:, len(locked) :]
        projected[start:size, recent:size] += near
        squares, is_full = image @ image.T, min(room, size + width) > capacity
        if is_full or size == room or steps >= next_test:
            values, mixes = eigen(projected[:size, :size])  # Only the lower triangle is read.
            if values[0] <= 100 * floor and (steps > 2 or size == room):
                return values[:0], basis[:0]
            in_range = values > max(values[0] / _RANGE[matrix.precise], 0)
            wanted = min(count, int(in_range.sum()))
            # The residual of a Ritz vector is its last block's share of what the image left over.
            last = mixes[:wanted, start:]
            residuals = np.sqrt(np.abs(np.vecdot(last @ squares, last)))
            bounds = np.maximum(tolerance * values[:wanted], floor)
            # If the basis holds no more than was wanted, a larger block may yet find more.
            if size == room or (steps > 1 and wanted < size and (residuals <= bounds).all()):
                return values[:wanted], mixes[:wanted] @ basis[:size]
            digits = math.log10((residuals / bounds).max(initial=1))
            next_test = steps + 1 + int(steps * digits / _DIGITS_IN_A_RUN)
        sizes, turn = np.linalg.eigh(squares)
        is_clear = sizes[0] > max(_EVEN_BLOCK * sizes[-1], np.vdot(overlap, overlap))
        if is_clear and size + len(image) <= room:
            block = (turn / np.sqrt(sizes)).T @ image
        else:
            block = extend_basis(image[: room - size], known, matrix.random)
        recent = start
        if is_full:
            kept = (count + capacity) // 2 - width
            basis[:kept] = mixes[:kept] @ basis[:size]
            projected[:kept, :kept], size, recent = np.diag(values[:kept]), kept, 0
    raise NotConvergedError(
        f"Lanczos did not converge in {matrix.passes} passes: the variances near the last one "
        "wanted are too close. Ask for another n_components, or pass svd_solver='covariance_eigh' "
        "or, for an approximation, 'randomized'."
    )


def _take_out(basis: Array, block: Array) -> Array:
    """Subtract from `block` its projection on the orthonormal `basis`; return the overlap."""
    # BLAS copies the basis for a product with a block, which two vectors do not make up for.
    is_thin = len(block) <= 2

    def along(at: slice) -> Array:
        return np.matvec(basis[:, at], block[:, at]) if is_thin else block[:, at] @ basis[:, at].T

    def subtract(run: Iterable[slice]) -> None:
        for at in run:
            block[:, at] -= (np.vecmat if is_thin else np.matmul)(overlap, basis[:, at])

    if basis.size <= _SHARED_CELLS:
        overlap = along(slice(None))
        subtract([slice(None)])
        return overlap
    parts = threads.spans(basis.shape[1], -(-basis.shape[1] // threads.allowed()))
    overlap = reduce(iadd, threads.share(lambda run: reduce(iadd, map(along, run)), parts))
    threads.share(subtract, parts)
    return overlap


def _hides_ties(values: Array, width: int, tolerance: float) -> bool:
    """Tell whether a block's worth of values tie, with a smaller one after: there may be more."""
    first, last = values[: -width or None], values[width - 1 : -1]
    tied = last >= first * (1 - _TIE * tolerance)
    return bool((tied & (values[-1] < first * (1 - _TIE * tolerance))).any())
