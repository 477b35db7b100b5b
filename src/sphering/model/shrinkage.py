"""Pull the correlations toward zero, and leave the columns' variances: S → (1 − a) S + a D."""

from typing import Any

import numpy as np

from sphering.core.factor import from_factor
from sphering.core.spectrum import Spectrum


def shrink(spectrum: Spectrum, shrinkage: Any) -> tuple[Spectrum, float]:
    """Return the shrunk spectrum and the amount a. `spectrum` must have every nonzero variance."""
    units = spectrum.units
    live = int(units.live.sum())
    if not live:
        return spectrum, 0.0
    if units.standardised:
        amount = oas(spectrum.variances, live, units.weight) if shrinkage == "oas" else shrinkage
        # A constant column has a variance of 1 to stand in, as it does without shrinkage.
        constant = np.abs(spectrum.axes[:, ~units.live]).max(axis=1, initial=0) > 0.5
        stand_ins = np.where(constant, 1, (1 - amount) * spectrum.variances + amount)
        order = np.argsort(constant, kind="stable") if constant.any() else slice(None)
        outside = amount * (spectrum.axes.shape[1] - len(stand_ins))
        variances, rank = (stand_ins * ~constant)[order], int((~constant).sum())
        shrunk = Spectrum(variances, spectrum.axes[order], stand_ins[order], outside, rank, units)
        dropped = np.full(spectrum.axes.shape[1] - len(stand_ins), float(amount))
        return shrunk._replace(dropped=dropped), float(amount)

    sizes = units.spread[units.live]
    factor = (np.sqrt(spectrum.variances)[:, None] * spectrum.axes)[:, units.live] / sizes
    _, spreads, axes = np.linalg.svd(factor, full_matrices=False)
    amount = oas(spreads**2, live, units.weight) if shrinkage == "oas" else shrinkage
    factor = np.sqrt((1 - amount) * spreads**2 + amount)[:, None] * axes * sizes
    tolerance = units.layout.grain.tolerance
    return from_factor(factor, units, tolerance, len(units.live)), float(amount)


def oas(variances: np.ndarray, width: int, count: float) -> float:
    """Return the oracle approximating shrinkage of a correlation with these eigenvalues.

    It is that of Chen, Wiesel, Eldar and Hero (2010) without the 2/d terms, as in scikit-learn.
    """
    return float(oas_of_squares(variances @ variances, width, count))


def oas_of_squares(squares: Any, width: Any, count: float) -> Any:
    """Return `oas` from the sum of the squared eigenvalues, for one correlation or many."""
    size = np.maximum(squares + width**2, 1)
    return size / np.maximum((count + 1) * (squares - width), size)
