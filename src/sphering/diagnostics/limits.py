"""The values of T² and Q that a share `alpha` of Gaussian rows would exceed.

θₚ is the sum of the dropped variances to the power p.
"""

import math
from typing import NamedTuple

import numpy as np

from sphering.core.linalg import extend_basis
from sphering.core.precision import ROUNDOFF, Array, blur
from sphering.core.spectrum import Spectrum
from sphering.sources.base import Source

# Random directions that measure the dropped variances where the solver did not. With as many as
# there are dropped directions the answer is exact; with fewer, a spread is off by under √(2/128).
_PROBES = 128

# Where nothing but rounding was dropped, a residual is real from this many times the noise.
_NOISE_MARGIN = 5

# θ₃ has no unbiased estimate from fewer degrees of freedom.
_LEAST_FREEDOM = 3


class Dropped(NamedTuple):
    """How unevenly the residual is spread: θ₂ / θ₁² and θ₃ / θ₁³."""

    second: float = 1
    third: float = 1

    @classmethod
    def of(cls, variances: Array) -> "Dropped":
        """Describe these dropped variances. Those too small to be told apart count as one."""
        if not variances.any():
            return cls()
        shares = variances / variances.sum()
        return cls((shares**2).sum(), (shares**3).sum())

    @classmethod
    def measured(cls, fitted: Source, spectrum: Spectrum) -> "Dropped":
        """Estimate both as traces, from random directions outside the axes: two passes."""
        units, axes, random = spectrum.units, spectrum.axes, np.random.default_rng(0)
        width = axes.shape[1]
        room = width - len(axes)
        probes = extend_basis(random.standard_normal((min(_PROBES, room), width)), axes, random)
        products = fitted.product(units, probes / units.scale, precise=True)
        first = products[:, width:].trace() * room / len(probes)
        if not first:
            return cls()
        images = products[:, :width] / units.scale / first
        images -= (images @ axes.T) @ axes
        third = fitted.product(units, images / units.scale, precise=True, back=False).trace()
        return cls(np.vdot(images, images) * room / len(probes), third / first * room / len(probes))


def t2_limit(spectrum: Spectrum, alpha: float, center: bool) -> float:
    """Return k (n + 1)(n − 1) / (n (n − k)) times the quantile of F(k, n − k), for ddof = 1."""
    from scipy.special import betainccinv

    units, count = spectrum.units, spectrum.rank
    if not count:
        return 0.0
    # Shrinkage can fill more directions than the rows span.
    freedom = max(1, units.sample_size - center - count + 1)
    share = betainccinv(count / 2, freedom / 2, alpha)
    with np.errstate(divide="ignore"):
        odds = share / (1 - share)
    return float(odds * (units.sample_size + center) * units.divisor / units.weight)


def q_limit(spectrum: Spectrum, dropped: Dropped, alpha: float) -> float:
    """Return the limit for rows that have just the spectrum's variances, as the fitted ones do.

    It is θ₁ + (χ²ₕ − h) θ₃ / θ₂, with h = θ₂³ / θ₃²: the shifted, scaled χ² that has Q's first
    three moments (Pearson, 1959). Unlike Jackson and Mudholkar's, it holds when one dominates.
    """
    from scipy.special import chdtri

    units, (count, width) = spectrum.units, spectrum.axes.shape
    if count == width:
        return 0.0
    if not spectrum.residual:
        noise = _NOISE_MARGIN**2 * units.noise @ units.noise
        return float(noise + blur(ROUNDOFF, units.total, units.total))
    second, third = dropped
    h = second**3 / third**2
    return float(spectrum.residual * (1 + (chdtri(h, alpha) - h) * third / second))


def new_q_limit(spectrum: Spectrum, dropped: Dropped, alpha: float, center: bool) -> float:
    """Return the limit for new rows, or infinity if the fit had too few rows to set one.

    The axes lean toward the fitted rows, so those lie nearer to them than new ones. To first order,
    axis i takes gᵢ = Σⱼ λⱼ / (1 − λⱼ/λᵢ) / θ₁ ≈ 1 + θ₂ / (θ₁ λᵢ) of their degrees of freedom. With
    f left, it adds one more dropped variance, of gᵢ / f of the true θ₁, to a new row's Q. Since θ₁
    is itself an estimate, h F takes the place of χ²ₕ.
    """
    from scipy.special import fdtri

    units, (count, width) = spectrum.units, spectrum.axes.shape
    rows = units.sample_size
    spare = rows - center - count
    if count == width or (spare > 0 and not spectrum.residual):
        return q_limit(spectrum, dropped, alpha)
    if spare < _LEAST_FREEDOM:
        return math.inf
    taken = 1 + dropped.second * spectrum.residual / spectrum.variances
    left = max(spare / 2, rows - center - taken.sum())  # Past that, first order overshoots.
    leaks = taken / left
    first = 1 + leaks.sum()
    second, third = _unbiased(dropped, spare, width - count)
    second, third = second * first**2 + (leaks**2).sum(), third * first**3 + (leaks**3).sum()
    h = second**3 / third**2
    # The upper quantile of F is the inverse of a lower one, which keeps a small alpha's digits.
    quantile = first + h * (1 / fdtri(h * spare, h, alpha) - 1) * third / second
    true = spectrum.residual * units.divisor / units.weight * rows / left
    return float(true * (1 + center / rows) * quantile)


def _unbiased(dropped: Dropped, m: float, room: int) -> Dropped:
    """Undo the scatter that m degrees of freedom add to `room` variances, by Wishart's moments."""
    second, third = dropped
    third = (third - 3 * second / m + 2 / m**2) / (
        (1 - 1 / m) * (1 - 2 / m) * (1 + 2 / m) * (1 + 4 / m)
    )
    second = max(1 / room, (m * second - 1) / (m + 1 - 2 * second))
    return Dropped(second, min(max(third, second**2), second**1.5))
