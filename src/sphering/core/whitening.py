"""The five whitenings.

With S = Uᵀ Λ U the covariance, D its diagonal, and Gᵀ Θ G the correlation:

========  ==================  ===================================================
pca       W = Λ^-½ U          rotate, then scale
zca       W = Uᵀ Λ^-½ U       and rotate back
pca-cor   W = Θ^-½ G D^-½     pca of the standardised columns
zca-cor   W = Gᵀ Θ^-½ G D^-½  zca of the standardised columns
cholesky  W = L⁻¹             S = L Lᵀ, with L lower triangular
========  ==================  ===================================================

The `-cor` forms need no code of their own: their spectrum is that of standardised columns.
Each formula also takes a stack of spectra.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import call
from typing import NamedTuple

import numpy as np

from sphering.core.linalg import invert_lower, upper_triangle
from sphering.core.maps import DenseMap, LowRankMap, Map
from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum
from sphering.core.units import Units

METHODS = ("pca", "zca", "pca-cor", "zca-cor", "cholesky")

# Up to this width a d × d matrix costs next to nothing, so ZCA is never factored.
ALWAYS_DENSE = 128

# Past this many cells, scaled copies of the axes would take more memory than they save time.
_DENSE_CELLS = 2**21


def pca(axes: Array, gains: Array) -> tuple[Array, Array]:
    """Return W = diag(gains) U and its inverse."""
    return axes * gains[..., None], axes.mT / gains[..., None, :]


def zca(axes: Array, gains: Array) -> tuple[Array, Array]:
    """Return W = Uᵀ diag(gains) U and its inverse, each as AᵀA, which is exactly symmetric."""
    up, down = pca(axes, gains**0.5)
    return up.mT @ up, down @ down.mT


def cholesky(axes: Array, gains: Array) -> tuple[Array, Array]:
    """Return W = L⁻¹ and L, by QR of a factor of S: forming S would square its condition."""
    upper = upper_triangle(axes / gains[..., None])
    upper *= np.sign(np.linalg.diagonal(upper))[..., None]
    return invert_lower(upper.mT), upper.mT


class Cholesky(NamedTuple):
    """L over the live columns, where S is far enough from singular to be factored as it is."""

    lower: Array
    units: Units

    def map(self) -> Map:
        """Return what `build_map` would make of the spectrum, with no ridge and a power of 1."""
        lower, units = self
        if not units.live.all():
            lower = np.diag(units.spread)
            lower[np.ix_(units.live, units.live)] = self.lower
        whitening = invert_lower(lower)
        scaled = whitening * units.spread
        amplification = float(np.vecdot(scaled, scaled).max()) ** 0.5
        common = (units.centre, units.remainder, units.spread, amplification, True)
        return DenseMap(*common, whitening, lower)


def build_map(
    spectrum: Spectrum,
    method: str,
    *,
    power: float,
    ridge: float,
    keep_rest: bool,
    run: Callable[..., tuple[Array, ...]] = call,
) -> Map:
    """Build the map whose gains are (variance + ridge)^(−power/2) along the spectrum's axes.

    With `keep_rest`, ZCA passes on what lies outside the axes, where it would otherwise drop it.
    `run(zca, axes, gains)` may work that formula out elsewhere, such as on a GPU.
    """
    units, axes = spectrum.units, spectrum.axes
    count, width = axes.shape
    variances = spectrum.variances + ridge if ridge else spectrum.stand_ins
    gains = variances ** (-power / 2)
    loads = np.einsum("kj,kj,j->k", axes, axes, units.column_variances)
    amplification = float((loads / variances).max(initial=1)) ** 0.5
    keeps_shape = not method.startswith("pca")
    common = (units.centre, units.remainder, units.spread, amplification, keeps_shape)

    if keeps_shape and keep_rest and count < width:
        scale, rest = units.scale, float(ridge or spectrum.variances[0] or 1) ** (-power / 2)
        if spectrum.residual and spectrum.dropped is not None:
            # Shrinkage gave variance to all that lies outside the axes, but for constant columns.
            rest = float(spectrum.dropped.max() + ridge) ** (-power / 2)
            scale = np.where(units.live, scale, scale * rest * (ridge or 1) ** (power / 2))
        gains[spectrum.rank :] = rest
        # The way back takes the axes' part out of z / rest, and cancels by the gains' whole range.
        factored = LowRankMap(*common, scale, axes, gains, rest)
        return replace(factored, amplification=max(amplification, float(gains.max() / rest)))
    if width > max(ALWAYS_DENSE, 2 * count) if keeps_shape else axes.size > _DENSE_CELLS:
        return LowRankMap(*common, units.scale, axes, gains, 0.0)

    formula = cholesky if method == "cholesky" else zca if keeps_shape else pca
    whitening, coloring = (run if formula is zca else call)(formula, axes, gains)
    if units.standardised:
        whitening, coloring = whitening / units.spread, coloring * units.spread[:, None]
    return DenseMap(*common, whitening, coloring)
