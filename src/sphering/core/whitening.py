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

import numpy as np

from sphering.core.linalg import invert_lower, upper_triangle
from sphering.core.precision import Array
from sphering.runtime.records import record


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


@record
class Method:
    """A formula, whether it takes standardised columns, and whether output j is column j's."""

    formula: Callable[[Array, Array], tuple[Array, Array]]
    standardises: bool
    keeps_shape: bool


METHODS = {
    "pca": Method(formula=pca, standardises=False, keeps_shape=False),
    "zca": Method(formula=zca, standardises=False, keeps_shape=True),
    "pca-cor": Method(formula=pca, standardises=True, keeps_shape=False),
    "zca-cor": Method(formula=zca, standardises=True, keeps_shape=True),
    "cholesky": Method(formula=cholesky, standardises=False, keeps_shape=True),
}


@record
class Whitening:
    """A method whose gains are (variance + ridge)^(−power/2). A plain PCA has a power of 0.

    The ridge is `epsilon` + `relative_epsilon` × the largest variance. With `keeps_rest`, ZCA
    passes on what lies outside the axes, where it would otherwise drop it.
    """

    method: Method
    power: float = 1.0
    epsilon: float = 0.0
    relative_epsilon: float = 0.0
    keeps_rest: bool = True

    @property
    def is_exact(self) -> bool:
        """Whether every real direction comes out with a variance of 1."""
        return self.power == 1 and not (self.epsilon or self.relative_epsilon)

    def ridge(self, largest: Array | float) -> Array | float:
        """Return what is added to each variance, if this is the `largest`."""
        return self.epsilon + self.relative_epsilon * largest
