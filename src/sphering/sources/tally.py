"""Moments of rows that arrive a few at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sphering.core.layout import Layout
from sphering.core.moments import Moments
from sphering.core.operations import is_finite
from sphering.core.precision import DOUBLE, Array
from sphering.sources.arrays import ArrayRows
from sphering.sources.base import Source
from sphering.sources.rows import ALL, Rows

# A merge costs as much as multiplying some 300 rows, and adds its own rounding.
_WAITING_ROWS = 1024
_WAITING_BYTES = 2**24


class Tally(NamedTuple):
    """The moments so far, and copies of small batches that wait to be multiplied together.

    Adding returns a new tally, so a batch that is refused leaves the old one as it was.
    `summarise` stands in for a source's own `moments`, and `room` bytes may wait however small
    the usual allowance.
    """

    layout: Layout
    settled: Moments | None = None
    waiting: tuple[tuple[Array, Array | None], ...] = ()
    waiting_rows: int = 0
    precise: bool = True
    diagonal: bool = False
    summarise: Callable[[Source], Moments] | None = None
    room: int = 0

    def add(self, source: Source, owner: str) -> "Tally":
        """Return the tally with these rows too. `owner` names it in a refusal."""
        layout = self.layout.merged(source.layout, owner)
        limit = min(_WAITING_ROWS, max(_WAITING_BYTES, self.room) // (8 * layout.width))
        if not (isinstance(source, Rows) and source.n_rows < limit):
            return self._merged(source, layout)
        values = source.read(ALL).astype(DOUBLE)
        with np.errstate(all="ignore"):
            if not is_finite(values):
                source.refuse_bad_cell()
        weights = None if source.weights is None else source.weights.copy()
        waiting, rows = (*self.waiting, (values, weights)), self.waiting_rows + len(values)
        tally = Tally(layout, self.settled, waiting, rows, *self[4:])
        return tally if rows < limit else tally._flushed()

    def moments(self) -> Moments:
        """Return the moments of all the rows."""
        settled = self.settled if self.settled and not self.waiting_rows else None
        settled = settled or self._flushed().settled
        assert settled is not None
        return settled

    def _merged(self, source: Source, layout: Layout) -> "Tally":
        if self.summarise is None:
            moments = source.moments(precise=self.precise, diagonal=self.diagonal)
        else:
            moments = self.summarise(source)
        settled = moments if self.settled is None else self.settled + moments
        return self._replace(layout=layout, settled=settled)

    def _flushed(self) -> "Tally":
        empty = np.empty((0, self.layout.width))
        source = ArrayRows(
            np.concatenate([empty, *(part for part, _ in self.waiting)]), self.layout
        )
        if any(weights is not None for _, weights in self.waiting):
            source.weights = np.concatenate(
                [np.ones(len(part)) if each is None else each for part, each in self.waiting]
            )
        return self._merged(source, self.layout)._replace(waiting=(), waiting_rows=0)
