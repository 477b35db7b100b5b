"""Odd rows: far along the components (Hotelling's T²), or far from them (the residual Q)."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from sphering.core.linalg import extend_basis
from sphering.core.precision import ROUNDOFF, Array, blur
from sphering.core.spectrum import Spectrum
from sphering.diagnostics.projection import Projection, model_of
from sphering.model import Model
from sphering.sources.base import Source

# Random directions that measure the dropped variances where the solver did not. With as many as
# there are dropped directions the answer is exact; with fewer, a spread is off by under √(2/128).
_PROBES = 128

# Where nothing but rounding was dropped, a residual is real from this many times the noise.
_NOISE_MARGIN = 5

# Rows that add no more than this share to the residual cannot move Q's limit by much more.
_SAME_RESIDUAL = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Outliers:
    """Two distances for each row, on the standardised scale if the fit is.

    Attributes
    ----------
    t2 : ndarray of shape (n,)
        Σₖ tₖ² / λₖ over the kept components that are not null.
    q : ndarray of shape (n,)
        The squared distance from the span of those components.
    t2_limit, q_limit : float
        What a share `alpha` of new Gaussian rows would exceed.
    """

    t2: Array
    q: Array
    t2_limit: float
    q_limit: float
    alpha: float
    _spectrum: Spectrum
    _source: Source

    @property
    def flagged(self) -> Array:
        """Whether each row is past either limit."""
        return (self.t2 > self.t2_limit) | (self.q > self.q_limit)

    @property
    def has_residual(self) -> bool:
        """Whether the fitted rows had any Q beyond rounding."""
        return self._spectrum.residual > 0

    @property
    def excess(self) -> Array:
        """Each row's T² and Q as multiples of their limits, of shape (n, 2)."""
        limits = [self.t2_limit or np.inf, self.q_limit or np.inf]
        return np.column_stack([self.t2, self.q]) / limits

    @property
    def worst(self) -> Array:
        """The numbers of the flagged rows, the furthest past a limit first."""
        rows = np.flatnonzero(self.flagged)
        return rows[np.argsort(-self.excess[rows].max(axis=1), kind="stable")]

    @cached_property
    def t2_by_feature(self) -> Array:
        """Each feature's part of T², (t Λ^-½ U)ⱼ², of shape (n, d). It reads X again."""
        return _T2Parts(self._spectrum, self._spectrum.axes.shape[1:]).of(self._source)

    @cached_property
    def q_by_feature(self) -> Array:
        """Each feature's part of Q, its squared residual, of shape (n, d). It reads X again."""
        return _QParts(self._spectrum, self._spectrum.axes.shape[1:]).of(self._source)

    @cached_property
    def main_features(self) -> Array:
        """The features with the largest parts of T² and of Q, of shape (n, 2). It reads X again."""
        found = _MainFeatures(self._spectrum, (2,)).of(self._source)
        return np.nan_to_num(found, nan=-1).astype(np.intp)

    def __repr__(self) -> str:
        return (
            f"Outliers({np.count_nonzero(self.flagged):,} of {len(self.t2):,} rows flagged, "
            f"t2_limit={self.t2_limit:.4g}, q_limit={self.q_limit:.4g}, alpha={self.alpha:g})"
        )


def outliers(
    est: Any, X: Any, alpha: float = 0.01, *, fitted: Any = None, count: int | None = None
) -> Outliers:
    """Judge the rows of X by the first `count` components, or by all the kept ones.

    `fitted` are the fitted rows. Q's limit needs them only if the solver sought just the leading
    components, and X is not those rows.
    """
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ValueError(f"alpha={alpha!r} is not allowed. Pass a number between 0 and 1.")
    model = model_of(est)
    source, rank = model.open(X), model.spectrum.rank
    spectrum = model.spectrum.leading(rank if count is None else min(count, rank))
    t2, q = _Distances(spectrum, (2,)).of(source).T.copy()
    if fitted is None and source.rereadable and _are_fitted(q, spectrum):
        fitted = source
    t2_limit = _t2_limit(spectrum, alpha, model.settings.center)
    return Outliers(
        t2, q, t2_limit, _q_limit(model, spectrum, alpha, fitted), alpha, spectrum, source
    )


def _are_fitted(q: Array, spectrum: Spectrum) -> bool:
    """Tell whether these are the fitted rows' Q. Odd new rows would widen their own limit."""
    units = spectrum.units
    slack = _SAME_RESIDUAL * spectrum.residual + units.layout.grain.tolerance * spectrum.total
    is_same = abs(np.nansum(q) / units.divisor - spectrum.residual) <= slack
    return bool(is_same and np.count_nonzero(~np.isnan(q)) == units.rows)


def _t2_limit(spectrum: Spectrum, alpha: float, center: bool) -> float:
    """Return k (n + 1)(n − 1) / (n (n − k)) times the quantile of F(k, n − k), for ddof = 1."""
    from scipy.special import betainccinv

    units, count = spectrum.units, spectrum.rank
    if not count:
        return 0.0
    # Weights that sum to less than the rows are shares, not counts.
    rows = max(units.weight, units.rows)
    # Shrinkage can fill more directions than the rows span.
    freedom = max(1, rows - center - count + 1)
    share = betainccinv(count / 2, freedom / 2, alpha)
    with np.errstate(divide="ignore"):
        return float(share / (1 - share) * (rows + center) * units.divisor / units.weight)


def _q_limit(model: Model, spectrum: Spectrum, alpha: float, fitted: Any) -> float:
    """Return the quantile of the shifted, scaled χ² that has Q's first three moments.

    With θₚ the sum of the dropped variances to the power p, that is θ₁ + (χ²ₕ − h) θ₃ / θ₂, with
    h = θ₂³ / θ₃² (Pearson, 1959). Unlike Jackson and Mudholkar's, it holds when one dominates.
    """
    from scipy.special import chdtri

    units, (count, width) = spectrum.units, spectrum.axes.shape
    if count == width:
        return 0.0
    if not spectrum.residual:
        noise = _NOISE_MARGIN**2 * units.noise @ units.noise
        return float(noise + blur(ROUNDOFF, units.total, units.total))
    if model.all_variances is not None:
        shares = model.all_variances[count:] / spectrum.residual
        second, third = (shares**2).sum(), (shares**3).sum()
    elif fitted is not None:
        second, third = _measured_powers(model.open(fitted), spectrum)
    else:
        raise ValueError(
            f"Q's limit depends on the dropped variances, and the solver {model.plan.solver!r} "
            "sought only the kept ones. Pass the fitted rows too: outliers(X, fitted=rows)."
        )
    if not third:  # What was dropped is too small to be told apart.
        second = third = 1
    freedom = second**3 / third**2
    return float(spectrum.residual * (1 + (chdtri(freedom, alpha) - freedom) * third / second))


def _measured_powers(source: Source, spectrum: Spectrum) -> tuple[float, float]:
    """Estimate θ₂/θ₁² and θ₃/θ₁³ as traces, from random directions outside the axes: two passes."""
    units, axes, random = spectrum.units, spectrum.axes, np.random.default_rng(0)
    width = axes.shape[1]
    room = width - len(axes)
    probes = extend_basis(random.standard_normal((min(_PROBES, room), width)), axes, random)
    products = source.product(units, probes / units.scale, precise=True)
    first = products[:, width:].trace() * room / len(probes)
    images = products[:, :width] / units.scale / (first or 1)
    images -= (images @ axes.T) @ axes
    third = source.product(units, images / units.scale, precise=True, back=False).trace()
    return np.vdot(images, images) * room / len(probes), third / (first or 1) * room / len(probes)


class _Parts(Projection):
    def whitened(self, scores: Array) -> Array:
        return scores / np.sqrt(self.variances)

    def residuals(self, rows: Array, scores: Array) -> Array:
        if len(self.axes) == rows.shape[1]:
            return np.zeros_like(rows)
        return np.subtract(rows, scores @ self.axes, out=rows)


class _Distances(_Parts):
    def figures(self, rows: Array, scores: Array) -> Array:
        white, residuals = self.whitened(scores), self.residuals(rows, scores)
        return np.column_stack([np.vecdot(white, white), np.vecdot(residuals, residuals)])


class _T2Parts(_Parts):
    def figures(self, rows: Array, scores: Array) -> Array:
        return (self.whitened(scores) @ self.axes) ** 2


class _QParts(_Parts):
    def figures(self, rows: Array, scores: Array) -> Array:
        return self.residuals(rows, scores) ** 2


class _MainFeatures(_Parts):
    def figures(self, rows: Array, scores: Array) -> Array:
        parts = self.whitened(scores) @ self.axes, self.residuals(rows, scores)
        return np.column_stack([np.abs(part).argmax(axis=1) for part in parts]).astype(float)
