"""Moments in place of the rows that they summarise."""

from typing import Any, NoReturn

from sphering.core.moments import Moments
from sphering.sources.base import Source


class Summary(Source):
    """Enough for the covariance solver, and for nothing that needs the rows."""

    rereadable = False

    def __init__(self, moments: Moments) -> None:
        self._moments = moments
        self.layout, self.n_rows = moments.layout, moments.rows

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        return self._moments

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Moments hold no rows. Call fit(moments), and then transform(X).")

    product = triangle = apply = _refuse
