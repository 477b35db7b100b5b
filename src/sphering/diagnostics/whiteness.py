"""How far data is from white."""

from typing import Any

import numpy as np

from sphering.core.units import divisor_of
from sphering.model import Settings, fit
from sphering.sources import as_source, require_square
from sphering.sources.gaps import mended


def whiteness(Z: Any, rank: int | None = None, *, ddof: float = 1, missing: str = "error") -> float:
    """Return the largest |λ − 1| among the eigenvalues of the covariance of Z. White data gives 0.

    Parameters
    ----------
    Z : array-like of shape (n, d), or any other input that `fit` takes
    rank : int, optional
        Judge only this many of the largest eigenvalues, such as the `rank_` of singular data.
    ddof : float, default=1
        The covariance has divisor n − ddof.
    missing : {"error", "drop"}, default="error"
        With "drop", leave out the rows that have NaN, as those of a fit with that setting do.
    """
    if missing not in ("error", "drop"):
        raise ValueError(f"missing={missing!r} is not allowed. Pass 'error' or 'drop'.")
    source = as_source(Z) if missing == "error" else mended(as_source(Z), None)
    width = source.layout.width
    count = width if rank is None else rank
    if not (isinstance(count, int | np.integer) and 0 <= count <= width):
        raise ValueError(f"rank={rank!r} is not allowed. Pass a whole number from 0 to {width}.")
    if source.rereadable and 0 < (source.n_rows or 0) < width:
        found = fit(Settings(ddof=ddof), source).spectrum.variances
        variances = np.pad(found, (0, width - len(found)))
    else:
        require_square(width)
        moments = source.moments(precise=True)
        divisor = divisor_of(moments.count, moments.rows, ddof)
        variances = np.linalg.eigvalsh(moments.scatter / divisor)[::-1]
    return float(np.abs(variances[:count] - 1).max(initial=0))
