"""The shape of the dropped part of a spectrum, which sets the limit for outliers in Q."""

from typing import NamedTuple

import numpy as np

from sphering.core.precision import Array


class Tail(NamedTuple):
    """θ₂ / θ₁² and θ₃ / θ₁³, where θₚ is the sum of the dropped variances to the power p."""

    second: float = 1
    third: float = 1

    @classmethod
    def of(cls, variances: Array) -> "Tail":
        """Describe these dropped variances. Those too small to be told apart count as one."""
        if not variances.any():
            return cls()
        shares = variances / variances.sum()
        return cls(float((shares**2).sum()), float((shares**3).sum()))

    @classmethod
    def estimate(cls, powers: Array, kept: Array, residual: float) -> "Tail":
        """Estimate both from `powers`, the stack [Ω, Ω S, Ω S²] for random rows Ω.

        `kept` has the eigenvectors that were kept, and `residual` is θ₁. Ratios of Hutchinson's
        estimates of the traces are steadier than the estimates themselves.
        """
        start, once, twice = powers - (powers @ kept.T) @ kept
        once, twice = once / residual, twice / residual / residual
        first, second, third = np.vdot(start, once), np.vdot(once, once), np.vdot(once, twice)
        if not first > 0:
            return cls()
        second = min(max(second / first, 1 / max(1, kept.shape[1] - len(kept))), 1)
        return cls(float(second), float(np.clip(third / first, second**2, second**1.5)))
