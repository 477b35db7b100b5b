"""The direct solver: a blocked QR of the centred rows, then an SVD. It never squares the data."""

import numpy as np

from sphering.core.factor import from_factor
from sphering.core.spectrum import assemble
from sphering.solvers import pivoted
from sphering.solvers.request import Request, Solution
from sphering.sources.base import Source
from sphering.sources.columns import Columns
from sphering.sources.rows import Rows

# Whoever asks for this solver wants every digit, so the Jacobi SVD steps in this much sooner.
_STRICTNESS = 1e-3


def solve(source: Source, request: Request) -> Solution:
    """Make one pass for the columns' means, and one for the factor."""
    units = request.units(source.moments(precise=True, diagonal=True))
    width, live = len(units.live), int(units.live.sum())
    count = request.size(units.rows, width)
    if not live:
        return Solution(assemble(np.empty(0), np.empty((0, 0)), units, count=count), 1)
    if isinstance(source, Rows) and units.rows < width and not request.needs_all(units.rows, width):
        return Solution(pivoted.decompose(Columns(source, units, request.center), request), 4)
    factor = (source.triangle(units).matrix / units.scale)[:, units.live] / np.sqrt(units.divisor)
    padded = np.vstack([factor, np.zeros((max(0, live - len(factor)), live))])
    tolerance = units.layout.grain.tolerance * _STRICTNESS
    return Solution(from_factor(padded, units, tolerance, count), 2)
