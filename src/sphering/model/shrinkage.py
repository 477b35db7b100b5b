"""Pull the correlations toward zero, and leave the columns' variances: S → (1 − a) S + a D."""

from typing import Any

import numpy as np

from sphering.core.factor import from_factor
from sphering.core.spectrum import Spectrum, assemble, complete_axes


def shrink(spectrum: Spectrum, shrinkage: Any) -> tuple[Spectrum, float]:
    """Return the shrunk spectrum and the amount a. `spectrum` must have every nonzero variance."""
    units = spectrum.units
    live = int(units.live.sum())
    if not live:
        return spectrum, 0.0
    if units.standardised:
        amount = oas(spectrum.variances, live, units.weight) if shrinkage == "oas" else shrinkage
        return _shrink_correlation(spectrum, float(amount)), float(amount)

    sizes = units.spread[units.live]
    factor = (np.sqrt(spectrum.variances)[:, None] * spectrum.axes)[:, units.live] / sizes
    _, spreads, axes = np.linalg.svd(factor, full_matrices=False)
    amount = oas(spreads**2, live, units.weight) if shrinkage == "oas" else shrinkage
    factor = np.sqrt((1 - amount) * spreads**2 + amount)[:, None] * axes * sizes
    tolerance = units.layout.grain.tolerance
    return from_factor(factor, units, tolerance, len(units.live)), float(amount)


def _shrink_correlation(spectrum: Spectrum, amount: float) -> Spectrum:
    """The axes stay. Each direction in the live columns gains variance, and constants gain none."""
    units, (count, width), rank = spectrum.units, spectrum.axes.shape, spectrum.rank
    live = int(units.live.sum())
    kept, axes = min(count, live), spectrum.axes
    if live < width:
        # The null axes began with the constant columns, which now come last.
        axes = np.zeros_like(axes)
        axes[:rank] = spectrum.axes[:rank]
        complete_axes(axes[:rank], axes[rank:kept], units)
    variances = (1 - amount) * spectrum.variances[:kept] + amount
    dropped = np.where(np.arange(count, width) < live, amount, 0.0)
    residual = float(dropped.sum())
    return assemble(variances, axes, units, residual=residual, count=count, dropped=dropped)


def oas(variances: np.ndarray, width: int, count: float) -> float:
    """Return the oracle approximating shrinkage of a correlation with these eigenvalues.

    It is that of Chen, Wiesel, Eldar and Hero (2010) without the 2/d terms, as in scikit-learn.
    """
    return float(oas_of_squares(variances @ variances, width, count))


def oas_of_squares(squares: Any, width: Any, count: float) -> Any:
    """Return `oas` from the sum of the squared eigenvalues, for one correlation or many."""
    size = np.maximum(squares + width**2, 1)
    return size / np.maximum((count + 1) * (squares - width), size)
