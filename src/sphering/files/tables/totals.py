"""Recognise rows that only sum up others, by their names and by their figures."""

import re
from collections import deque

import numpy as np

from sphering.files.tables.cells import Cells
from sphering.files.tables.numbers import Floats, Kind, Mask, apply_marks

_TOTAL = re.compile(
    r"(?:(?:grand |overall |row )?(?:totals?|mean|average)|totale|sum|summe|gesamt|avg|mittelwert"
    r"|moyenne|[合总]计|平均值?)(?:\W.*)?",
    re.IGNORECASE,
)
_SUBTOTAL = r"(?i-u:total|summe)|[小合]计"

_TOLERANCE = 0.01
"""A total is often rounded, or made from figures that have since been."""

_FEWEST_SUMMED_ROWS = 5
"""With fewer, a row can be the sum of the others by chance."""

_MOST_GROUPS = 50
"""That a subtotal of subtotals may span."""

_MOST_MISSES = 1000
"""After this many rows whose name says total and whose figures do not, the word is a label."""


def is_called_total(cells: Cells, row: int) -> bool:
    """Whether a cell of `row` says Total, Mean or the like."""
    return any(map(_TOTAL.fullmatch, cells.row(row)))


class ColumnSums:
    """Running sums and counts of each of w columns, against which totals are checked.

    A column's decimal mark may not be known yet, so `sums` (2, w) has one sum for each mark.
    `subtotals` has the text of each row that sums up a run of rows before it, by its line.
    """

    def __init__(self, width: int) -> None:
        self.sums, (self.numbers, self.words) = np.zeros((2, 2, width))
        self.subtotals: dict[int, str] = {}
        # The sums of all subtotals, and those of the other rows at each place where a group began.
        self._doubled = np.zeros((2, width))
        self._starts = deque([self.sums.copy()], _MOST_GROUPS)
        self._misses = 0

    @np.errstate(all="ignore")
    def add(self, cells: Cells) -> None:
        """Take in the next block."""
        values = _by_mark(cells)
        self._find_subtotals(cells, values)
        sums = values.sum(axis=1) if len(values) > 1 else cells.sums[None].copy()
        missing = np.isnan(sums[0])
        sums[:, missing] = np.nansum(values[..., missing], axis=1)
        self.sums += sums
        self.numbers += len(cells)
        self.numbers[missing] -= np.isnan(cells.values[:, missing]).sum(axis=0)
        self.words[cells.text_columns] += (cells.kinds == Kind.TEXT).sum(axis=0)

    def _find_subtotals(self, cells: Cells, values: Floats) -> None:
        named = cells.matching(_SUBTOTAL, cells.kinds == Kind.TEXT) % len(cells)
        sums, done = self.sums.copy(), 0
        for row in sorted(set(named.tolist())):
            if self._misses > _MOST_MISSES:
                return
            sums += np.nansum(values[:, done:row], axis=1)
            figures, done, before = np.nan_to_num(values[:, row]), row, sums - self._doubled
            agrees = _agrees(figures, before - np.array(self._starts)).any(axis=1)
            if figures.any() and (agrees | np.isnan(cells.values[row])).all(axis=1).any():
                self.subtotals[cells.lines[row]] = cells.joined(row)
                self._doubled += figures
                self._starts.append(before)
            else:
                self._misses += 1

    @np.errstate(all="ignore")
    def explains(self, cells: Cells, row: int, apart: slice) -> bool:
        """Whether `row` is the sum or the mean of all rows but those of `cells` set `apart`."""
        values = _by_mark(cells)
        sums = self.sums - np.nansum(values[:, apart], axis=1)
        means = sums / (self.numbers - (~np.isnan(cells.values[apart])).sum(axis=0))
        agrees = _agrees(values[:, row], np.stack([sums, means])).any(axis=(0, 1))
        return bool(2 * agrees.sum() >= (~np.isnan(cells.values[row])).sum())

    @np.errstate(all="ignore")
    def holds_sums(self, pair: Cells, row: int) -> bool:
        """Whether `row` of two is so plainly the sum of all other rows that it needs no name."""
        values = _by_mark(pair)
        own, neighbour = values[:, row], values[:, 1 - row]
        agrees = _agrees(own, self.sums - own)
        # In a series that doubles, as dilutions do, each row is the sum of those before.
        telling = (np.abs(own) > 3 * np.abs(neighbour)) & (self.numbers > _FEWEST_SUMMED_ROWS)
        fits = (agrees | np.isnan(own)).any(axis=0).all()
        return bool(fits and (agrees & telling).any(axis=0).sum() > 1)


def _agrees(figures: Floats, sums: Floats) -> Mask:
    return np.isclose(figures, sums, rtol=_TOLERANCE, atol=0)


def _by_mark(cells: Cells) -> Floats:
    """The values under a decimal point and under a comma, (2, n, w); (1, n, w) if all the same."""
    if not (cells.kinds >= Kind.POINT_OR_THOUSANDS).any():
        return cells.values[None]
    kinds = cells.all_kinds()
    return np.stack([apply_marks(cells.values, kinds, comma) for comma in np.array([False, True])])
