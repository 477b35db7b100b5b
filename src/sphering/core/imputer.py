"""The expected values of a row's missing values, given the cells that it has.

Regularised iterative PCA (Josse and Husson, 2012) refills a row y from y Fᵀ F, where F holds the
axes, each shrunk by √(1 − σ²/λ). The limit of that refilling solves a small linear system, and is
the conditional mean under probabilistic PCA. With F_m the columns of the missing values and y₀ the
row with zeros there:

    y_m = t F_m,   t = y₀ Fᵀ (I − F_m F_mᵀ)⁻¹
"""

from typing import NamedTuple

import numpy as np

from sphering.core.operations import combine
from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum
from sphering.runtime import threads, tuning

# Axes are orthonormal to 1e-11, so this much shrinking keeps I − F_m F_mᵀ positive definite.
_LEAST_SHRINKING = 1e-10

# Up to this rank, LAPACK's call for each row takes longer than the arithmetic in it.
_SMALL_RANK = 10


class Imputer(NamedTuple):
    """F, of shape (r, d), for rows y = (x − mean) / scale."""

    mean: Array
    scale: Array
    factors: Array

    @classmethod
    def of(cls, spectrum: Spectrum, noise: float) -> "Imputer":
        """Shrink the axes of `spectrum` for the noise variance σ²."""
        with np.errstate(divide="ignore", invalid="ignore"):
            shrinking = np.fmin(noise / spectrum.variances, 1)
        gains = np.sqrt(1 - np.maximum(shrinking, _LEAST_SHRINKING))
        return cls(spectrum.stats.mean, spectrum.stats.scale, spectrum.axes * gains[:, None])

    def filled(self, block: Array) -> Array:
        """Return `block` if it has no NaN, and otherwise a float64 copy with those cells filled."""
        missing = np.isnan(block)
        if not missing.any():
            return block
        return np.where(missing, self.expected(self.latent(block, missing)), block)

    def expected(self, latent: Array, columns: slice = slice(None)) -> Array:
        """Return these columns of t F, in the original units."""
        cells = latent @ (self.factors[:, columns] * self.scale[columns])
        cells += self.mean[columns]
        return cells

    def latent(self, block: Array, missing: Array) -> Array:
        """Return t for each row, of shape (n, r); `missing` says which cells are missing."""
        (rank, width), most_cells = self.factors.shape, 4 * tuning.current.cache_cells
        rows = np.where(missing, self.mean, block)
        latent = combine(np.subtract, rows, self.mean, rows) @ (self.factors / self.scale).T
        if rank <= _SMALL_RANK and rank**2 * width <= most_cells:
            np.copyto(rows, missing)
            return _eliminated(self.factors, rows, latent)
        counts, columns = np.count_nonzero(missing, axis=1), np.ascontiguousarray(self.factors.T)
        # Rows with equally many missing values make one stack of systems.
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for part in threads.spans(len(alike), max(1, most_cells // (count * rank))):
                chosen = alike[part]
                places = np.flatnonzero(missing[chosen]).reshape(-1, count) % width
                latent[chosen] = _solved(columns[places], latent[chosen, :, None])[..., 0]
        return latent


def _eliminated(factors: Array, missing: Array, start: Array) -> Array:
    """Solve every row's system together, each step of Gauss's elimination an array operation.

    `missing` has 1 for a missing value and 0 for others. The systems are positive definite, so they
    need no pivots.
    """
    rank, width = factors.shape
    pairs = (factors[:, None] * factors).reshape(rank * rank, width)
    systems = (-pairs @ missing.T).reshape(rank, rank, len(missing))
    systems[range(rank), range(rank)] += 1
    found = start.T.copy()
    for i in range(rank):
        for j in range(i + 1, rank):
            ratio = systems[i, j] / systems[i, i]
            systems[j, j:] -= ratio * systems[i, j:]
            found[j] -= ratio * found[i]
    for i in reversed(range(rank)):
        found[i] /= systems[i, i]
        found[:i] -= systems[:i, i] * found[i]
    return found.T


def _solved(loadings: Array, start: Array) -> Array:
    """Return (I − MᵀM)⁻¹ b for a stack of M and b, by the smaller of the two systems that do."""
    count, rank = loadings.shape[1:]
    if rank <= count:
        return np.linalg.solve(np.eye(rank) - loadings.mT @ loadings, start)
    cells = np.linalg.solve(np.eye(count) - loadings @ loadings.mT, loadings @ start)
    return start + loadings.mT @ cells
