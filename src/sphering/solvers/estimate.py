"""Eigenpairs of a matrix of products, with what the error model says of them."""

import numpy as np

from sphering.core import graded
from sphering.core.error_model import SIMILAR_UNITS, Verdict, eigenvalue_error
from sphering.core.graded import Eigenpairs
from sphering.core.precision import Array
from sphering.core.stats import ColumnStats
from sphering.runtime.records import record
from sphering.sources.protocol import Traits


def leading_eigenpairs(
    matrix: Array, count: int | None, stats: ColumnStats, traits: Traits
) -> Eigenpairs:
    """Decompose where the rows are; in parts, if a few columns dominate the others."""
    is_plain = stats.unit_ratio**2 <= SIMILAR_UNITS
    return (graded.plain_eigenpairs if is_plain else graded.eigenpairs)(matrix, count, traits.eigh)


@record
class Estimate:
    """`pairs` whose values are off by up to `errors`, from products with this `roundoff`."""

    pairs: Eigenpairs
    errors: Array
    verdict: Verdict
    roundoff: float

    def dropped(self, kept: int) -> Array | None:
        """Return the variances after the first `kept`, if all were found; 0 for null ones."""
        if not self.pairs.is_complete:
            return None
        return np.where(self.verdict.null, 0, self.pairs.values)[kept:]

    def residual(self, kept: int, stats: ColumnStats, tolerance: float) -> float | None:
        """Return the variance after the first `kept`, or None if it has too few digits.

        It is reported only as a sum, which needs half the digits that a variance does.
        """
        pairs, counted = self.pairs, ~self.verdict.null[kept:]
        residual, error = pairs.values[kept:] @ counted, self.errors[kept:] @ counted
        if not (pairs.is_complete or self.verdict.null.any()):
            residual += pairs.remainder
            error += eigenvalue_error(self.roundoff, pairs.trace, pairs.trace)
            # As much as this could be in null directions.
            error += (pairs.vectors.shape[1] - kept) * stats.noise_bounds.lower[0] * tolerance**0.5
        return float(residual) if error <= residual * tolerance**0.5 else None
