"""Decompositions of small float64 matrices. Values descend, and vectors are rows."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from sphering.core import memory, threads
from sphering.core.precision import ROUNDOFF, Array, blur

# SciPy's routines for part of a spectrum, and for triangles, beat NumPy's general ones from this
# size on. Under the second size they save only milliseconds, which do not pay for the import.
_SCIPY_SIZE, LARGE_SIZE = 64, 400

# The share of a spectrum up to which it is quicker to find only that.
_PARTIAL_SHARE = 0.1

# SciPy brings its own BLAS, whose threads fight NumPy's for the cores for a tenth of a second after
# either was used. Under this size, that is more than they save.
_THREADED_SIZE = 1200

# Directions this much more accurate than promised can anchor a repair: their error enters the
# repaired variances cubed, and must stay under float64's rounding noise.
_ANCHOR_MARGIN = 16

# If most directions are in doubt: their axes, their products, and a decomposition of those.
_REPAIR_MATRICES = 9


def _suits_scipy(size: int) -> bool:
    return size >= (_SCIPY_SIZE if "scipy.linalg" in sys.modules else LARGE_SIZE)


def is_partial(size: int, count: int | None) -> bool:
    """Tell whether `eigen` would stop at `count` eigenvalues of a matrix of this size."""
    return count is not None and _suits_scipy(size) and count <= _PARTIAL_SHARE * size


def eigen(matrix: Array, count: int | None = None) -> tuple[Array, Array]:
    """Return a symmetric matrix's eigenvalues and vectors: all, or at least the top `count`."""
    size = len(matrix)
    if count is not None and is_partial(size, count):
        from scipy.linalg import eigh

        top = (size - max(count, 1), size - 1)
        with threads.reserved(1) if size < _THREADED_SIZE else nullcontext():
            values, vectors = eigh(matrix.T, subset_by_index=top, check_finite=False)
        if len(values) >= count:  # Bisection can lose count among values that tie.
            return values[::-1], vectors.T[::-1]
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors.T[::-1]


def upper_triangle(matrix: Array) -> Array:
    """Return the R of `matrix` = QR."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def sure_cholesky(matrix: Array, floor: float) -> Array | None:
    """Return L with L Lᵀ = `matrix`, if each eigenvalue of its correlation is over `floor`.

    That is so just if the factor still exists with that share taken off the diagonal, which takes
    a tenth as long to find out as the eigenvalues do.
    """
    lowered = matrix.copy()
    lowered.flat[:: len(matrix) + 1] *= 1 - floor
    try:
        # Transposed, a symmetric matrix is in LAPACK's order already.
        np.linalg.cholesky(lowered.T)
        return np.linalg.cholesky(matrix.T)
    except np.linalg.LinAlgError:
        return None


def invert_lower(lower: Array) -> Array:
    """Return the inverse of a lower triangle, or of each in a stack."""
    if lower.ndim > 2 or not _suits_scipy(len(lower)):
        # LU of an upper triangle swaps no rows, so this is plain back substitution.
        return np.linalg.inv(lower.mT).mT
    from scipy.linalg.lapack import dtrtri

    with threads.reserved(1):
        return np.asarray(dtrtri(lower.T)[0].T)


def jacobi_svd(matrix: Array) -> tuple[Array, Array, Array]:
    """Return Uᵀ, s and Vᵀ of a matrix that is not wide, each s accurate relative to itself.

    That holds however its rows and columns are scaled; a plain SVD is accurate only relative to
    the largest s. It takes about ten times as long.
    """
    from scipy.linalg.lapack import dgejsv

    # The job codes are F (pivot rows too), U, V, N (keep tiny values), N (do not transpose), N.
    jobs = {"joba": 2, "jobu": 0, "jobv": 0, "jobr": 0, "jobt": 0, "jobp": 0}
    with threads.reserved(1):  # It gains nothing from threads, so they need not fight NumPy's.
        values, left, right, work, _, info = dgejsv(matrix, **jobs)
    if info:
        raise np.linalg.LinAlgError(f"The Jacobi SVD did not converge (LAPACK's code {info}).")
    return left.T, values * (work[0] / work[1]), right.T


def graded_svd(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """Return s and Vᵀ, by a plain SVD if that gets each s² right to `tolerance`."""
    _, values, axes = np.linalg.svd(matrix, full_matrices=False)
    if blur(0, 0, values[0]) > tolerance * values[-1]:
        _, values, axes = jacobi_svd(matrix)
    return values, axes


def root(products: Array, floor: Array | float = 0.0) -> Array:
    """Return F with FᵀF = `products`, as accurate in its small columns as in its large ones."""
    sizes = np.sqrt(np.maximum(products.diagonal(), floor))
    sizes[sizes == 0] = sizes.max() or 1
    values, axes = eigen(products / sizes / sizes[:, None])
    return np.sqrt(np.maximum(values, 0))[:, None] * axes * sizes


class Repair(NamedTuple):
    """S = FᵀF with F = [spreads · anchors + coupling · doubtful; rest · doubtful].

    `anchors` are the axes that a first estimate got right, and `doubtful` the others. `coupling`
    is the part of each doubtful direction that the anchors explain, and `rest` what is left.
    """

    spreads: Array
    anchors: Array
    doubtful: Array
    coupling: Array
    rest: Array

    def factor(self) -> Array:
        """Return F."""
        sure = self.spreads[:, None] * self.anchors + self.coupling @ self.doubtful
        return np.vstack([sure, self.rest @ self.doubtful])

    def eigen(self) -> tuple[Array, Array]:
        """Return S's eigenvalues, and vectors v with vᵢᵀ S vⱼ = 0, without decomposing all of F."""
        _, spreads, turn = np.linalg.svd(self.rest)
        freed = self.doubtful - (self.coupling.T / self.spreads) @ self.anchors
        values = np.concatenate([self.spreads, spreads]) ** 2
        order = np.argsort(-values, kind="stable")
        return values[order], np.vstack([self.anchors, turn @ freed])[order]


def repair(
    values: Array, axes: Array, error: float, tolerance: float, reread: Callable[[Array], Array]
) -> Repair:
    """Measure again the directions that a first estimate of S left in doubt.

    `values` and `axes` decompose that estimate, which is off by up to `error`. `reread(V)` goes
    back to the data Y for the m doubtful axes, and returns the (m, d + m) matrix [ZᵀY, ZᵀZ] with
    Z = Y Vᵀ. Z is small, so its products are accurate however large Y is, as in Cholesky-QR2.
    """
    width = axes.shape[1]
    sure = values * tolerance > _ANCHOR_MARGIN * error
    spreads, anchors, doubtful = np.sqrt(values[sure]), axes[sure], axes[~sure]
    memory.require_repair(-(-_REPAIR_MATRICES * len(doubtful) // width), width)
    products = reread(doubtful)
    coupling = anchors @ products[:, :width].T / spreads[:, None]
    own = products[:, width:]
    rest = root(own - coupling.T @ coupling, np.maximum(own.diagonal(), ROUNDOFF * error))
    return Repair(spreads, anchors, doubtful, coupling, rest)


def orthonormalise(rows: Array, start: int) -> None:
    """Make nearly orthonormal `rows` exactly so, from `start` on; each changes by those before."""
    head, tail = rows[:start], rows[start:]
    overlap = tail @ head.T
    correction = invert_lower(np.linalg.cholesky(tail @ tail.T - overlap @ overlap.T))
    rotate(np.hstack([-correction @ overlap, correction]), rows)


def rotate(matrix: Array, rows: Array) -> None:
    """Replace the last `len(matrix)` of `rows` by `matrix @ rows`, a few megabytes at a time."""
    step = max(256, 2**20 // max(1, len(rows)))
    for start in range(0, rows.shape[1], step):
        rows[-len(matrix) :, start : start + step] = matrix @ rows[:, start : start + step]


def subtract_outer(matrix: Array, left: Array, right: Array) -> None:
    """Take left rightᵀ from `matrix` in place, in bands that stay in the cache."""
    for band in threads.spans(len(left), max(1, 2**15 // max(1, len(right)))):
        matrix[band] -= left[band, None] * right


def extend_basis(block: Array, basis: Array, random: np.random.Generator) -> Array:
    """Return orthonormal rows, orthogonal to `basis`, that span what `block` adds to it.

    Where `block` adds fewer directions than it has rows, random ones make up the number.
    """
    was_orthonormal = False
    while True:
        block = block - (block @ basis.T) @ basis
        values, axes = eigen(block @ block.T)
        # Above this ratio the products are accurate enough to orthonormalise by, in two rounds.
        if values[-1] > 1e-10 * max(values[0], was_orthonormal):
            block = (axes.T / np.sqrt(values)) @ axes @ block
            if was_orthonormal and values[-1] > 0.5:
                return block
        else:
            columns, triangle = np.linalg.qr(block.T)
            block = np.ascontiguousarray(columns.T)
            lost = np.abs(triangle.diagonal()) <= (1e-4 if was_orthonormal else 0)
            block[lost] = random.standard_normal((lost.sum(), block.shape[1]))
            block[lost] /= np.sqrt(block.shape[1])
        was_orthonormal = True
