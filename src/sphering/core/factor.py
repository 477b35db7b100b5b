"""From a factor F of the covariance, S = FᵀF, to its spectrum, whatever the columns' units."""

import numpy as np

from sphering.core import graded
from sphering.core.error_model import SIMILAR_UNITS, classify, squared_singular_value_error
from sphering.core.linalg import thin_svd, upper_triangle
from sphering.core.precision import Array
from sphering.core.rank import find_null
from sphering.core.spectrum import Spectrum, assemble, null_spectrum
from sphering.core.stats import ColumnStats
from sphering.runtime import memory

# LAPACK's copy, its work space, and both sets of singular vectors twice.
_SVD_MATRICES = 8


def from_factor(factor: Array, stats: ColumnStats, count: int, tolerance: float) -> Spectrum:
    """Return at least `count` axes. `factor` has a column for each nonconstant one of the data."""
    height, width = factor.shape
    if not width:
        return null_spectrum(stats, count)
    memory.require_refinement(_SVD_MATRICES, width)
    if height != width:
        factor = upper_triangle(np.vstack([factor, np.zeros((max(0, width - height), width))]))
    varying = stats.varying()
    std, axes = accurate_svd(factor, varying, tolerance)
    null = find_null(std**2, axes, varying, lambda columns: factor[:, columns])
    return assemble(std**2, axes, stats, null=null, count=count)


def accurate_svd(factor: Array, stats: ColumnStats, tolerance: float) -> tuple[Array, Array]:
    """Return s and Vᵀ, by a plain SVD if that leaves each s² right or surely null."""
    if stats.unit_ratio <= SIMILAR_UNITS:
        _, std, axes = thin_svd(factor)
        errors = squared_singular_value_error(std)
        if not classify(std**2, errors, stats.noise_bounds, tolerance).inexact.any():
            return std, axes
    return graded.jacobi_svd(factor)
