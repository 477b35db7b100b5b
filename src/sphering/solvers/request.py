"""What a solver is asked for, and what it answers."""

from typing import Any, NamedTuple

import numpy as np

from sphering.core.moments import Moments
from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum
from sphering.core.units import TooFewRowsError, Units, measure
from sphering.core.whitening import ALWAYS_DENSE, Cholesky


class Request(NamedTuple):
    """Which covariance to decompose, and how much of its spectrum must be right.

    Attributes
    ----------
    components, fraction
        The number of leading axes, or the share of the variance. With neither, min(n, d) axes.
    complete : bool
        Whether all d axes are needed even if the rows span fewer.
    factored : bool
        Whether the caller can do without those d axes when the data is wide.
    tol, iterated_power, n_oversamples, random_state
        For the iterative solvers. With `tol` None they stop at the promised accuracy.
    most_passes : int or None
        When Lanczos should give up, because another solver would by then have been quicker.
    triangular : bool
        Whether the Cholesky factor will do instead, if the moments can give the spectrum later.
    """

    center: bool = True
    ddof: float = 1
    standardise: bool = False
    components: int | None = None
    fraction: float | None = None
    complete: bool = False
    factored: bool = False
    tol: float | None = None
    iterated_power: int | None = None
    n_oversamples: int = 10
    random_state: Any = None
    most_passes: int | None = None
    triangular: bool = False

    def units(self, moments: Moments) -> Units:
        """Measure the columns, and refuse more axes than the rows can give."""
        units = measure(moments, center=self.center, ddof=self.ddof, standardise=self.standardise)
        self.check(units.rows, len(units.live))
        return units

    def check(self, rows: int | None, width: int) -> None:
        """Refuse `components` past min(n, d)."""
        most = width if rows is None else min(rows, width)
        if self.components is not None and self.components > most:
            raise (ValueError if self.components > width else TooFewRowsError)(
                f"n_components={self.components} must be between 0 and min(n_samples, n_features)="
                f"{most}. Ask for at most {most}."
            )

    def needs_all(self, rows: int, width: int) -> bool:
        """Tell whether the answer must have all d axes."""
        return self.complete and not (self.factored and width > max(rows, ALWAYS_DENSE))

    def size(self, rows: int, width: int) -> int:
        """Return the least number of axes in an answer."""
        if self.needs_all(rows, width):
            return width
        if self.components is not None:
            return self.components
        return min(rows, width) if self.fraction is None else 1

    def needed(self, variances: Array, units: Units) -> int:
        """Return how many of these leading variances must be accurate."""
        if self.fraction is not None:
            return count_for(self.fraction, variances, units.total)
        return min(len(variances), self.size(units.rows, len(units.live)))


class Solution(NamedTuple):
    """What a solver found, how many passes that took, and the rows' moments if it summed them."""

    found: Spectrum | Cholesky
    passes: int
    moments: Moments | None = None

    @property
    def spectrum(self) -> Spectrum:
        """What was found for a request that is not `triangular`."""
        assert isinstance(self.found, Spectrum)
        return self.found


def count_for(fraction: float, variances: Array, total: float) -> int:
    """Return how many leading variances it takes to exceed `fraction` of `total`, or all."""
    # A share that only rounding lifts over the goal does not count.
    goal = fraction * total * (1 + 1e-12)
    enough = int(np.searchsorted(np.cumsum(variances), goal, side="right")) + 1
    return min(enough, len(variances))
