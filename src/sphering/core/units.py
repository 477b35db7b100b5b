"""Each column's centre, spread and rounding noise: the yardsticks of a fit."""

from typing import NamedTuple

import numpy as np

from sphering.core.layout import Layout
from sphering.core.moments import Moments
from sphering.core.precision import LARGEST_SPREAD, SMALLEST_SPREAD, Array

# Beside the largest column, a smaller spread than this is debris such as a dead neuron's output:
# it is float32's precision three times over, and whitening it would amplify it 1e24 times.
_NEGLIGIBLE = 2.0**-80

# Stored values are off by eps/2 of their size. Values that were computed, such as a row less its
# own mean, are off by more, in proportion to their spread; half precision is taken to have been
# computed in float32.
_STORAGE_NOISE = 2
_COMPUTATION_NOISE = 128
_COMPUTATION_EPS = 2.0**-23

# Shares that should sum to 1 can exceed it by this much, if they were float32.
_SUM_ROUNDING = 1e-6


class TooFewRowsError(ValueError):
    """The rows so far do not support the fit, though more of them would."""


class Units(NamedTuple):
    """How a fit sees the columns. It analyses y = (x − centre − remainder) / scale.

    Attributes
    ----------
    weight, rows, divisor
        The sum of the weights, the number of rows that carry any, and weight − ddof.
    centre, remainder : ndarray of shape (d,)
        The mean in float64 and what that rounds away; zeros if the fit does not centre.
    spread : ndarray of shape (d,)
        Each column's standard deviation about the centre. A constant column has the largest
        column's, or 1 if all are constant.
    live : ndarray of shape (d,)
        Whether the column varies by more than its rounding noise.
    noise : ndarray of shape (d,)
        The spread, in units of y, up to which a direction in that column alone is null.
    standardised : bool
        Whether `scale` is `spread`, not 1.
    """

    weight: float
    rows: int
    divisor: float
    centre: Array
    remainder: Array
    spread: Array
    live: Array
    noise: Array
    standardised: bool
    layout: Layout

    @property
    def sample_size(self) -> float:
        """The n of a statistical test. Weights that sum to less than the rows are not counts."""
        return max(self.weight, self.rows)

    @property
    def scale(self) -> Array:
        """What each column is divided by."""
        return self.spread if self.standardised else np.ones(len(self.spread))

    @property
    def column_variances(self) -> Array:
        """The variance of each column of y, with its stand-in for a constant one: D."""
        return np.ones(len(self.spread)) if self.standardised else self.spread * self.spread

    @property
    def total(self) -> float:
        """The total variance of y."""
        # A long dot product would wake BLAS's threads, which then spin through the next pass.
        return float((self.column_variances * self.live).sum())


def measure(moments: Moments, *, center: bool, ddof: float, standardise: bool) -> Units:
    """Work out the units of a fit from the columns' moments."""
    count, layout = moments.count, moments.layout
    divisor = divisor_of(count, moments.rows, ddof)
    mean = moments.shift + moments.offset
    spread = np.sqrt(moments.squares / divisor)
    size = np.hypot(mean, spread)
    if center:
        centre, remainder = mean, (moments.shift - mean) + moments.offset
    else:
        centre = remainder = np.zeros(len(mean))
        spread = np.hypot(mean * np.sqrt(count / divisor), spread)
    noise = rounding_noise(layout, size, spread)
    live = spread > noise
    largest = float(spread.max(where=live, initial=0))
    if not standardise:
        live &= spread >= _NEGLIGIBLE * largest
    if not SMALLEST_SPREAD < spread.min() <= spread.max() < LARGEST_SPREAD:
        _check_range(layout, spread, size, live, standardise or largest == 0)
    spread = np.where(live, spread, largest or 1.0)
    if standardise:
        noise /= spread
    if len(mean) > moments.rows:
        # Noise in d columns adds up to d/n times the variance along each of the n rows' axes.
        noise *= np.sqrt(len(mean) / moments.rows)
    return Units(
        count, moments.rows, divisor, centre, remainder, spread, live, noise, standardise, layout
    )


def rounding_noise(layout: Layout, size: Array, spread: Array) -> Array:
    """Return ν = 2 max(ε rms, the least subnormal) + 128 min(ε, 2⁻²³) sd for each column."""
    eps, tiny, _ = layout.grain
    stored = np.maximum(size * (_STORAGE_NOISE * eps), _STORAGE_NOISE * tiny)
    return stored + spread * (_COMPUTATION_NOISE * np.minimum(eps, _COMPUTATION_EPS))


def divisor_of(count: float, rows: int, ddof: float) -> float:
    """Return count − ddof, or refuse too few rows."""
    if count > ddof * (1 + _SUM_ROUNDING):
        return count - ddof
    if not rows:
        raise TooFewRowsError("Every sample_weight is zero. Give some rows a positive weight.")
    if count == rows:
        raise TooFewRowsError(
            f"X has {rows} sample{'s' * (rows > 1)}, and a variance with ddof={ddof} needs more. "
            "Pass more rows, or ddof=0; if the samples are in columns, pass sample_axis=1."
        )
    raise TooFewRowsError(
        f"sample_weight sums to {count:g}, which is not over ddof={ddof}. Weights count rows; "
        "if yours are shares, pass ddof=0."
    )


def _check_range(layout: Layout, spread: Array, size: Array, live: Array, each: bool) -> None:
    """Refuse a column whose variance float64 cannot hold. `each`: no column is negligible."""
    # A variance that underflowed is zero, so only the size of the values gives it away.
    faint = np.where(live, spread < SMALLEST_SPREAD, each & (size > 0) & (size < SMALLEST_SPREAD))
    for trouble, word, fix in (
        (~(spread < LARGEST_SPREAD), f"over {LARGEST_SPREAD:g}: too large", "Divide"),
        (faint, f"under {SMALLEST_SPREAD:g}: too small", "Multiply"),
    ):
        if trouble.any():
            raise ValueError(
                f"The spread of {layout.label(int(trouble.argmax()))} is {word} for float64 to "
                f"hold its variance. {fix} X by a power of ten first."
            )
