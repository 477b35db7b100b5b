"""The rows of a grid that are data: not the empty ones, nor the notes and totals below them."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from sphering.files.tables.cells import CellGrid, Cells, Hints
from sphering.files.tables.errors import TableError
from sphering.files.tables.numbers import Kind, Mask
from sphering.files.tables.totals import ColumnSums, is_called_total

_REMARK = re.compile(r"^[#*`]|:(?:\s|$)|\s=\s|^(?:sources?|notes?)\b", re.IGNORECASE)
_SENTENCE = re.compile(r"\S+\s+\S+\s+\S")
_STATISTIC = re.compile(
    r"(?:st(?:an)?d?(?:ard)?\W*(?:dev|err)[\w.]*|std|variance|min|minimum|maximum|median|count"
    r"|标准差)\W*",
    re.IGNORECASE,
)
# These name people, states and countries too, so they count only below another statistic.
_SHORT_STATISTIC = re.compile(r"(?:s\.?d|s\.?e\.?m?|var|%?cv|%?rsd|max|range|n)\W*", re.IGNORECASE)

Result = TypeVar("Result")

_MOST_NOTES = 200


class DataRows:
    """Reads a grid's rows of data. Call `settle` first, which finds out which those are."""

    def __init__(self, grid: CellGrid, keep_empty_rows: bool) -> None:
        self.grid = grid
        self.keep_empty_rows = keep_empty_rows or grid.typed
        # The text of the totals above the end and of the notes from there on, by their lines.
        self._totals: dict[int, str] = {}
        self._notes: dict[int, str] = {}
        self._is_settled = grid.typed

    @property
    def skipped(self) -> list[str]:
        """The lines that are not data, in the file's order."""
        return self.grid.above + [text for _, text in sorted((self._totals | self._notes).items())]

    def settle(self, read: Callable[[], Result]) -> Result:
        """Return what `read` makes of `blocks`. It starts again if some of them were totals."""
        while True:
            known = len(self._totals)
            result = read()
            if len(self._totals) == known:
                self._is_settled = True
                return result
            del result

    def blocks(self, hints: Callable[[], Hints]) -> Iterator[Cells]:
        """Yield blocks that have at least one row."""
        totals = list(self._totals)
        blocks: Iterator[Cells] = (
            cells.where(~np.isin(cells.lines, totals)) for cells in self.grid.blocks(hints)
        )
        for cells in blocks if self._is_settled else self._finding_end(blocks):
            wanted = cells.lines < min(self._notes, default=np.inf)
            if not self.keep_empty_rows:
                wanted &= ~cells.empty_rows()
            cells = cells.where(wanted)
            if (cells.excess > 0).any():
                raise self._too_long(cells)
            if len(cells):
                yield cells

    def _finding_end(self, blocks: Iterator[Cells]) -> Iterator[Cells]:
        """Pass `blocks` on, holding back any that may end in notes until the next has come."""
        column_sums = ColumnSums(self.grid.width)
        held: list[Cells] = []
        self._notes, notes, top = {}, {}, None
        for cells in blocks:
            if not len(cells) or (cells.empty_rows().all() and not self.keep_empty_rows):
                continue
            yield from held
            column_sums.add(cells)
            top = top or cells.take(np.arange(min(2, len(cells))))
            found = np.flatnonzero(_notes(cells, column_sums, self.keep_empty_rows)).tolist()
            notes, held = {cells.lines[row]: cells.joined(row) for row in found}, [cells]
            if not notes:
                yield held.pop()
        self._notes = notes
        yield from held
        if self._totals:
            return  # Each further search would cost a reading.
        self._totals = {
            line: text for line, text in column_sums.subtotals.items() if line not in notes
        }
        if top and len(top) == 2:
            is_named = is_called_total(top, 0) and column_sums.explains(top, 0, slice(1))
            if is_named or column_sums.holds_sums(top, 0):
                self._totals[top.lines[0]] = top.joined(0)

    def _too_long(self, cells: Cells) -> TableError:
        row, width = (cells.excess > 0).argmax(), self.grid.width
        return TableError(
            f"Line {cells.lines[row]:,} has {width + cells.excess[row]:,} fields, and the table "
            f"has {width:,}. Put quotation marks around a cell that holds the separator, or "
            "name the right one with --separator."
        )


def _notes(cells: Cells, column_sums: ColumnSums, keep_empty_rows: bool) -> Mask:
    """The rows (n,) at the end of `cells` that are notes or totals, if the table ends here."""
    filled_rows = np.flatnonzero(~cells.empty_rows())
    tail = filled_rows[-_MOST_NOTES:]
    notes = np.zeros(len(cells), bool)
    if len(tail) > 1:
        notes[tail[-1]] = column_sums.holds_sums(cells.take(tail[-2:]), 1)
    if not tail.size or not (cells.kinds[tail[-1]] == Kind.TEXT).any():
        return notes
    start = tail[-1] if notes.any() else len(cells)
    notes[tail] = True
    last = cells.take(tail)
    kinds = last.all_kinds()
    numbers = (kinds >= Kind.PLAIN).sum(axis=1)
    # Notes put words in the number columns, so those are told from the fullest rows.
    body = kinds[2 * numbers >= max(numbers.max(), 1)]
    numeric = (column_sums.numbers > column_sums.words) | (
        (body >= Kind.PLAIN).sum(axis=0) > (body == Kind.TEXT).sum(axis=0)
    )
    used = np.count_nonzero(numeric | (body != Kind.BLANK).any(axis=0))

    total, is_open = None, False
    for i in reversed(range(len(tail))):
        if not (kinds[i] == Kind.TEXT).any():
            break
        words = int(np.count_nonzero(kinds[i, numeric] == Kind.TEXT))
        values = np.count_nonzero(kinds[i, numeric] != Kind.BLANK) - words
        text = last.joined(i)
        is_total = is_called_total(last, i)
        name = next(filter(None, last.row(i)))
        if values and (is_total or _STATISTIC.fullmatch(name) or _SHORT_STATISTIC.fullmatch(name)):
            # Statistics go together, once a total or a mean among them fits the rows above.
            total = i if is_total else total
            fits = total is not None and column_sums.explains(last, total, slice(i, None))
            is_open = not fits or bool(_SHORT_STATISTIC.fullmatch(name))
            start = start if is_open else tail[i]
            continue
        if is_open:
            break
        filled = np.count_nonzero(kinds[i])
        ragged = last.excess[i] != 0
        if values >= max(words, 1) and 2 * filled > used and not (ragged and _REMARK.search(text)):
            break
        # What is left is a note, or a row with a label and little else, or one with a slip in it.
        after_blank = i > 0 and last.lines[i] > last.lines[i - 1] + 1
        if words:
            is_prose = words > 2 and len(set(last.row(i))) >= filled
            is_note = after_blank or ragged or (not values and (filled < used or is_prose))
        else:
            unlike_data = after_blank or ragged or _SENTENCE.search(text)
            is_note = (ragged or not keep_empty_rows) and not values and unlike_data
        if is_note or (_REMARK.search(text) and (words or ragged or not keep_empty_rows)):
            start = tail[i]
    notes[:start] = False
    return notes
