"""The weight, mean and centred scatter of some rows, and the merge of two such summaries."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sphering.core.layout import Grain, Layout
from sphering.core.precision import DOUBLE, ROUNDOFF, Array


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """All that a fit needs to know of some rows. `a + b` summarises the rows of both.

    Make one with `sphering.moments` or `Moments.from_covariance`, and pass it to `fit`.

    Attributes
    ----------
    count : float
        The number of rows, or the sum of their weights.
    rows : int
        The number of rows whose weight is not zero.
    shift, offset : ndarray of shape (d,)
        The mean is their sum. One float64 would round away what small batches add to a large mean.
    scatter : ndarray of shape (d, d)
        Σᵢ wᵢ (xᵢ − mean)(xᵢ − mean)ᵀ. Solvers that need no more keep its diagonal, of shape (d,).
    layout : Layout
        The columns' names, type and rounding.
    roundoff : float
        The unit roundoff of the products behind `scatter`.
    """

    count: float
    rows: int
    shift: Array
    offset: Array
    scatter: Array
    layout: Layout
    roundoff: float = ROUNDOFF

    @classmethod
    def from_covariance(cls, covariance: ArrayLike, mean: ArrayLike, count: float) -> Self:
        """Describe `count` rows by their (d, d) `covariance`, with divisor count − 1, and mean."""
        given = np.asarray(covariance)
        if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.size:
            raise ValueError(f"covariance has shape {given.shape}. Pass a square matrix.")
        if given.dtype.kind not in "biuf":
            raise ValueError(f"covariance has type {given.dtype}. Pass real numbers.")
        matrix, centre = given.astype(DOUBLE), np.array(mean, DOUBLE)
        if centre.shape != matrix.shape[:1]:
            raise ValueError(f"mean has shape {centre.shape}. Pass one of {matrix.shape[:1]}.")
        if not (np.isfinite(matrix).all() and np.isfinite(centre).all()):
            raise ValueError("covariance or mean contains NaN or infinity. Pass finite values.")
        if not 1 < count < np.inf:
            raise ValueError(f"count is {count}. Pass the number of rows, which must exceed 1.")
        grain = Grain.of(given.dtype)
        _check_covariance(matrix, grain.tolerance)
        layout = Layout(centre.shape, DOUBLE, Grain.of(DOUBLE))
        scatter = (matrix + matrix.T) * ((count - 1) / 2)
        rows, offset = int(np.ceil(count)), np.zeros_like(centre)
        # A stored entry was rounded once, not once for each term of a long sum.
        roundoff = max(ROUNDOFF, float(grain.eps) / 256)
        return cls(float(count), rows, centre, offset, scatter, layout, roundoff)

    @property
    def mean(self) -> Array:
        """The mean of each column, of shape (d,)."""
        return self.shift + self.offset

    @property
    def squares(self) -> Array:
        """The diagonal of `scatter`."""
        return self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter

    @property
    def covariance(self) -> Array:
        """The covariance with divisor count − 1, of shape (d, d)."""
        if self.count <= 1:
            raise ValueError(f"A covariance needs a count over 1, not {self.count:g}. Add rows.")
        return self.scatter / (self.count - 1)

    @property
    def correlation(self) -> Array:
        """The correlation, of shape (d, d). A constant column correlates only with itself."""
        sizes = np.sqrt(np.where(self.squares > 0, self.squares, np.inf))
        correlation = np.clip(self.scatter / sizes / sizes[:, None], -1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation

    def __add__(self, other: "Moments") -> "Moments":
        """Merge by Chan, Golub and LeVeque's update, which never squares a mean."""
        if not isinstance(other, Moments):
            return NotImplemented
        layout = self.layout.merged(other.layout, "the sum of moments")
        # The heavier side keeps its shift, so the offset stays small.
        major, minor = (self, other) if self.count >= other.count else (other, self)
        count = major.count + minor.count
        share = minor.count / count if minor.count else 0.0
        gap = (minor.shift - major.shift) + (minor.offset - major.offset)
        pull = gap * np.sqrt(major.count * share)
        with np.errstate(over="ignore", invalid="ignore"):  # The fit refuses what overflowed.
            scatter = np.multiply.outer(pull, pull) if major.scatter.ndim == 2 else pull * pull
            scatter += major.scatter
            scatter += minor.scatter
        offset, rows = major.offset + gap * share, self.rows + other.rows
        return Moments(count, rows, major.shift, offset, scatter, layout, _roundoff(self, other))

    def __radd__(self, other: int) -> Self:
        """Let the built-in `sum`, which starts from 0, merge moments."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        return f"Moments(count={self.count:g}, features={self.layout.width})"


def _roundoff(a: Moments, b: Moments) -> float:
    """Weigh two roundoffs by their shares of the scatter, in the column where that is worst."""
    if a.roundoff == b.roundoff:
        return a.roundoff
    total = a.squares + b.squares
    errors = (a.roundoff * a.squares + b.roundoff * b.squares) / np.where(total > 0, total, 1)
    return max(ROUNDOFF, float(errors.max()))


def _check_covariance(matrix: Array, tolerance: float) -> None:
    """Refuse a matrix that no data has as its covariance, judged on the standardised scale."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    sizes[sizes == 0] = sizes.max() or 1
    scaled = matrix / sizes / sizes[:, None]
    skew = np.abs(scaled - scaled.T)
    if skew.max() > tolerance:
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise ValueError(
            f"covariance is not symmetric: [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is "
            f"{matrix[j, i]:g}. Fill in both triangles."
        )
    least = np.linalg.eigvalsh(scaled)[0]
    if least < -tolerance:
        raise ValueError(
            f"covariance is not positive semidefinite: standardised, it has the eigenvalue "
            f"{least:.3g}. Compute it from whole rows, and pass all of its digits."
        )
