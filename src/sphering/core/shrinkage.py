"""Pull the correlations toward zero, and leave the columns' variances: S → (1 − a) S + a D."""

import numpy as np

from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum, assemble, complete_axes
from sphering.core.stats import ColumnStats


def shrink_covariance(matrices: Array, stats: ColumnStats, shrinkage: float | str) -> Array:
    """Shrink a covariance, or each of a stack, in place. Return the amounts a."""
    diagonal = np.arange(stats.width)
    variances, amounts = matrices[..., diagonal, diagonal], np.asarray(shrinkage)
    if shrinkage == "oas":
        std = np.sqrt(np.where(stats.nonconstant, variances, np.inf))
        squares = ((matrices / std[..., :, None] / std[..., None, :]) ** 2).sum(axis=(-2, -1))
        amounts = _oas(squares, stats)
    matrices *= 1 - amounts[..., None, None]
    matrices[..., diagonal, diagonal] = variances
    return amounts


def shrink_spectrum(spectrum: Spectrum, shrinkage: float | str) -> tuple[Spectrum, float]:
    """Shrink a correlation that is too wide to form, given every nonzero variance. Return a too.

    The axes stay. Each direction in the nonconstant columns gains variance, and no other does.
    """
    stats, (count, width), rank = spectrum.stats, spectrum.axes.shape, spectrum.rank
    varying = int(stats.nonconstant.sum())
    if not varying:
        return spectrum, 0.0
    squares = spectrum.variances @ spectrum.variances
    amount = float(_oas(squares, stats) if shrinkage == "oas" else shrinkage)
    kept, axes = min(count, varying), spectrum.axes
    if varying < width:
        # The null axes began with the constant columns, which now come last.
        axes = np.zeros_like(axes)
        axes[:rank] = spectrum.axes[:rank]
        complete_axes(axes[:rank], axes[rank:kept], stats)
    variances = (1 - amount) * spectrum.variances[:kept] + amount
    dropped = np.where(np.arange(count, width) < varying, amount, 0.0)
    residual = float(dropped.sum())
    return assemble(variances, axes, stats, residual=residual, count=count, dropped=dropped), amount


def _oas(squares: Array, stats: ColumnStats) -> Array:
    """Return the oracle approximating shrinkage, from the sum of the squared correlations.

    It is that of Chen, Wiesel, Eldar and Hero (2010) without the 2/d terms, as in scikit-learn.
    """
    width = stats.nonconstant.sum(axis=-1)
    size = np.maximum(squares + width**2, 1)
    return np.asarray(size / np.maximum((stats.sample_size + 1) * (squares - width), size))
