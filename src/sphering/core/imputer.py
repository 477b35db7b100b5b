"""The expected values of a row's missing cells, given the cells that it has.

Regularised iterative PCA (Josse and Husson, 2012) refills a row y from y Fᵀ F, where F holds the
axes, each shrunk by √(1 − σ²/λ). The limit of that refilling solves a small linear system, and is
the conditional mean under probabilistic PCA. With F_m the columns of the missing cells and y₀ the
row with zeros there:

    y_m = t F_m,   t = y₀ Fᵀ (I − F_m F_mᵀ)⁻¹
"""

from typing import NamedTuple

import numpy as np

from sphering.core import threads
from sphering.core.operations import combine
from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum

# Axes are orthonormal to 1e-11, so this much shrinking keeps I − F_m F_mᵀ positive definite.
_LEAST_SHRINKING = 1e-10

_GATHERED_CELLS = 2**18

# Up to this rank, LAPACK's call for each row takes longer than the arithmetic in it.
_SMALL_RANK = 10


class Imputer(NamedTuple):
    """F, of shape (r, d), for rows y = (x − centre) / scale."""

    centre: Array
    scale: Array
    factors: Array

    @classmethod
    def of(cls, spectrum: Spectrum, noise: float) -> "Imputer":
        """Shrink the axes of `spectrum` for the noise variance σ²."""
        with np.errstate(divide="ignore", invalid="ignore"):
            shrinking = np.fmin(noise / spectrum.variances, 1)
        gains = np.sqrt(1 - np.maximum(shrinking, _LEAST_SHRINKING))
        return cls(spectrum.units.centre, spectrum.units.scale, spectrum.axes * gains[:, None])

    def filled(self, block: Array) -> Array:
        """Return `block` if it has no NaN, and otherwise a float64 copy with those cells filled."""
        gaps = np.isnan(block)
        if not gaps.any():
            return block
        return np.where(gaps, self.expected(self.latent(block, gaps)), block)

    def expected(self, latent: Array, columns: slice = slice(None)) -> Array:
        """Return these columns of t F, in the original units."""
        cells = latent @ (self.factors[:, columns] * self.scale[columns])
        cells += self.centre[columns]
        return cells

    def latent(self, block: Array, gaps: Array) -> Array:
        """Return t for each row, of shape (n, r); `gaps` says which cells are missing."""
        rank, width = self.factors.shape
        rows = np.where(gaps, self.centre, block)
        latent = combine(np.subtract, rows, self.centre, rows) @ (self.factors / self.scale).T
        if rank <= _SMALL_RANK and rank**2 * width <= _GATHERED_CELLS:
            np.copyto(rows, gaps)
            return _eliminated(self.factors, rows, latent)
        counts, columns = np.count_nonzero(gaps, axis=1), np.ascontiguousarray(self.factors.T)
        # Rows with equally many gaps make one stack of systems.
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for part in threads.spans(len(alike), max(1, _GATHERED_CELLS // (count * rank))):
                chosen = alike[part]
                places = np.flatnonzero(gaps[chosen]).reshape(-1, count) % width
                latent[chosen] = _solved(columns[places], latent[chosen, :, None])[..., 0]
        return latent


def _eliminated(factors: Array, gaps: Array, start: Array) -> Array:
    """Solve every row's system together, each step of Gauss's elimination an array operation.

    `gaps` has 1 for a missing cell and 0 for others. The systems are positive definite, so they
    need no pivots.
    """
    rank, width = factors.shape
    pairs = (factors[:, None] * factors).reshape(rank * rank, width)
    systems = (-pairs @ gaps.T).reshape(rank, rank, len(gaps))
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


def _solved(missing: Array, start: Array) -> Array:
    """Return (I − MᵀM)⁻¹ b for a stack of M and b, by the smaller of the two systems that do."""
    count, rank = missing.shape[1:]
    if rank <= count:
        return np.linalg.solve(np.eye(rank) - missing.mT @ missing, start)
    cells = np.linalg.solve(np.eye(count) - missing @ missing.mT, missing @ start)
    return start + missing.mT @ cells
