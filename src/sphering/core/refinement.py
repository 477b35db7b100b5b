"""Measure again the directions that a first estimate of a covariance left in doubt."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sphering.core.linalg import psd_factor, thin_svd
from sphering.core.precision import ROUNDOFF, Array
from sphering.runtime import memory

# Directions this much more accurate than promised can anchor a refinement: their error enters the
# refined variances cubed, and must stay under float64's rounding noise.
_ANCHOR_MARGIN = 16

# If most directions are in doubt: their axes, their products, and a decomposition of those.
_MATRICES = 9


class Refined(NamedTuple):
    """S = FᵀF with F = [std · anchors + coupling · doubtful; rest · doubtful].

    `anchors` are the axes that the first estimate got right, and `doubtful` the others. `coupling`
    is the part of each doubtful direction that the anchors explain, and `rest` what is left.
    """

    std: Array
    anchors: Array
    doubtful: Array
    coupling: Array
    rest: Array

    def factor(self) -> Array:
        """Return F."""
        anchored = self.std[:, None] * self.anchors + self.coupling @ self.doubtful
        return np.vstack([anchored, self.rest @ self.doubtful])

    def singular_pairs(self) -> tuple[Array, Array]:
        """Return F's singular values, and vectors with vᵢᵀ S vⱼ = 0, without decomposing all F."""
        _, values, rotation = thin_svd(self.rest)
        decoupled = self.doubtful - (self.coupling.T / self.std) @ self.anchors
        values = np.concatenate([self.std, values])
        order = np.argsort(-values, kind="stable")
        return values[order], np.vstack([self.anchors, rotation @ decoupled])[order]


def refine_eigenpairs(
    values: Array, axes: Array, error: float, tolerance: float, reread: Callable[[Array], Array]
) -> Refined:
    """Refine the complete decomposition of an estimate of S that is off by up to `error`.

    `reread(V)` goes back to the data Y for the m doubtful axes, and returns the (m, d + m) matrix
    [ZᵀY, ZᵀZ] with Z = Y Vᵀ. Z is small, so its products are accurate however large Y is, as in
    Cholesky-QR2.
    """
    width = axes.shape[1]
    is_anchor = values * tolerance > _ANCHOR_MARGIN * error
    std, anchors, doubtful = np.sqrt(values[is_anchor]), axes[is_anchor], axes[~is_anchor]
    memory.require_refinement(-(-_MATRICES * len(doubtful) // width), width)
    products = reread(doubtful)
    coupling = anchors @ products[:, :width].T / std[:, None]
    own = products[:, width:]
    rest = psd_factor(own - coupling.T @ coupling, np.maximum(own.diagonal(), ROUNDOFF * error))
    return Refined(std, anchors, doubtful, coupling, rest)
