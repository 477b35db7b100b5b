"""The rows of a grid that are data: not the empty ones, nor the notes and totals below them."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from sphering.files.tables.cells import Cells, Grid, Hints
from sphering.files.tables.errors import TableError
from sphering.files.tables.numbers import Floats, Kind, Mask

_REMARK = re.compile(r"^[#*`]|:(?:\s|$)|\s=\s|^(?:sources?|notes?)\b", re.IGNORECASE)
_SENTENCE = re.compile(r"\S+\s+\S+\s+\S")
_TOTAL = re.compile(
    r"(?:(?:grand |overall )?(?:totals?|mean|average)|totale|sum|summe|gesamt|avg|mittelwert"
    r"|moyenne|[合总]计|平均值?)(?:\W.*)?",
    re.IGNORECASE,
)
_STATISTIC = re.compile(
    r"(?:st(?:an)?d?(?:ard)?\W*(?:dev|err)[\w.]*|std|variance|min|minimum|maximum|median|count"
    r"|标准差)\W*",
    re.IGNORECASE,
)
# These name people, states and countries too, so they count only below another statistic.
_SHORT_STATISTIC = re.compile(r"(?:s\.?d|s\.?e\.?m?|var|%?cv|%?rsd|max|range|n)\W*", re.IGNORECASE)

_TOTAL_TOLERANCE = 0.01
"""A total is often rounded, or made from figures that have since been."""

_FEWEST_SUMMED_ROWS = 5
"""With fewer, a row can be the sum of the others by chance."""

_MOST_NOTES = 200


class Rows:
    """Reads a grid's rows of data. The first reading finds where they end, and fills `below`.

    It may show that the first row was the total of the rest. That is then in `above`, and later
    readings leave it out.
    """

    def __init__(self, grid: Grid, keep_empty_rows: bool) -> None:
        self.grid = grid
        self.keep_empty_rows = keep_empty_rows or grid.typed
        self.above: list[str] = []
        self.below: list[str] = []
        self._start = 0
        self._end: float | None = np.inf if grid.typed else None

    def blocks(self, hints: Callable[[], Hints]) -> Iterator[Cells]:
        """Yield blocks that have at least one row."""
        blocks = self.grid.blocks(hints)
        for cells in self._finding_end(blocks) if self._end is None else blocks:
            wanted = (cells.lines > self._start) & (cells.lines < (self._end or np.inf))
            if not self.keep_empty_rows:
                wanted &= ~cells.empty_rows()
            cells = cells.take(wanted)
            if (cells.excess > 0).any():
                raise self._too_long(cells)
            if len(cells):
                yield cells

    def _finding_end(self, blocks: Iterator[Cells]) -> Iterator[Cells]:
        """Pass `blocks` on, holding back any that may end in notes until the next has come."""
        tally = _Tally(self.grid.width)
        held: list[Cells] = []
        end, top = np.inf, None
        for cells in blocks:
            if not len(cells) or (cells.empty_rows().all() and not self.keep_empty_rows):
                continue
            yield from held
            tally.add(cells)
            top = top or cells.take(np.arange(len(cells)) < 2)
            notes = _notes(cells, tally, self.keep_empty_rows)
            held, end = [], np.inf
            if notes.any():
                held, end = [cells], cells.lines[notes.argmax()]
                self.below = [_joined(cells, row) for row in np.flatnonzero(notes).tolist()]
            else:
                self.below = []
                yield cells
        self._end = end
        yield from held
        if top and len(top) == 2 and tally.holds_sums(*top.values):
            self._start, self.above = top.lines[0], [_joined(top, 0)]

    def _too_long(self, cells: Cells) -> TableError:
        row, width = (cells.excess > 0).argmax(), self.grid.width
        return TableError(
            f"Line {cells.lines[row]:,} has {width + cells.excess[row]:,} fields, and the table "
            f"has {width:,}. Put quotation marks around a cell that holds the separator, or "
            "name the right one with --separator."
        )


class _Tally:
    """Running sums and counts of each column, against which a row of totals is checked."""

    def __init__(self, width: int) -> None:
        self.sums, self.numbers, self.words = np.zeros((3, width))
        self.doubtful = np.zeros(width, bool)

    def add(self, cells: Cells) -> None:
        with np.errstate(all="ignore"):
            sums, counts = cells.values.sum(axis=0), np.full(len(self.sums), len(cells))
            gaps = np.isnan(sums)
            sums[gaps] = np.nansum(cells.values[:, gaps], axis=0)
            counts[gaps] -= np.isnan(cells.values[:, gaps]).sum(axis=0)
            self.sums += sums
        self.numbers += counts
        self.words[cells.text_columns] += (cells.kinds == Kind.TEXT).sum(axis=0)
        self.doubtful[cells.text_columns] |= _may_be_thousands(cells)

    def explains(self, row: Floats, later: Floats) -> bool:
        """Whether `row` (w,) is the sum or the mean of the rows before `later` (m, w)."""
        checked = ~np.isnan(row) & ~self.doubtful
        with np.errstate(all="ignore"):
            sums = self.sums - np.nansum(later, axis=0)
            means = sums / (self.numbers - (~np.isnan(later)).sum(axis=0))
            agrees = np.isclose(row, np.stack([sums, means]), rtol=_TOTAL_TOLERANCE, atol=0)
        return bool(2 * agrees.any(axis=0)[checked].sum() >= checked.sum())

    def holds_sums(self, row: Floats, neighbour: Floats) -> bool:
        """Whether `row` (w,) is so plainly the sum of all others that it needs no name."""
        checked = ~np.isnan(row) & ~self.doubtful
        with np.errstate(all="ignore"):
            agrees = np.isclose(row, self.sums - row, rtol=_TOTAL_TOLERANCE, atol=0)
            # In a series that doubles, as dilutions do, each row is the sum of those before.
            telling = (np.abs(row) > 3 * np.abs(neighbour)) & (self.numbers > _FEWEST_SUMMED_ROWS)
        return bool(agrees[checked].all() and telling[checked].sum() > 1)


def _may_be_thousands(cells: Cells) -> Mask:
    """The text columns whose values may yet be multiplied by a thousand."""
    kinds = cells.kinds
    points = (kinds == Kind.POINT_OR_THOUSANDS).any(axis=0) & ~(kinds == Kind.POINT).any(axis=0)
    return np.asarray(points | (kinds == Kind.COMMA_OR_THOUSANDS).any(axis=0))


def _notes(cells: Cells, tally: _Tally, keep_empty_rows: bool) -> Mask:
    """The rows (n,) at the end of `cells` that are notes or totals, if the table ends here."""
    filled_rows = np.flatnonzero(~cells.empty_rows())
    tail = filled_rows[-_MOST_NOTES:]
    notes = np.zeros(len(cells), bool)
    if len(tail) > 1 and tally.holds_sums(cells.values[tail[-1]], cells.values[tail[-2]]):
        notes[tail[-1]] = True
    if not tail.size or not (cells.kinds[tail[-1]] == Kind.TEXT).any():
        return notes
    start = tail[-1] if notes.any() else len(cells)
    notes[tail] = True
    last = cells.take(notes)
    kinds = last.all_kinds()
    numbers = (kinds >= Kind.PLAIN).sum(axis=1)
    # Notes put words in the number columns, so those are told from the fullest rows.
    body = kinds[2 * numbers >= max(numbers.max(), 1)]
    numeric = (tally.numbers > tally.words) | (
        (body >= Kind.PLAIN).sum(axis=0) > (body == Kind.TEXT).sum(axis=0)
    )
    used = np.count_nonzero(numeric | (body != Kind.BLANK).any(axis=0))

    total, is_open = None, False
    for i in reversed(range(len(tail))):
        if not (kinds[i] == Kind.TEXT).any():
            break
        words = int(np.count_nonzero(kinds[i, numeric] == Kind.TEXT))
        values = np.count_nonzero(kinds[i, numeric] != Kind.BLANK) - words
        text = _joined(last, i)
        is_total = any(map(_TOTAL.fullmatch, last.row(i)))
        name = next(filter(None, last.row(i)))
        if values and (is_total or _STATISTIC.fullmatch(name) or _SHORT_STATISTIC.fullmatch(name)):
            # Statistics go together, once a total or a mean among them fits the rows above.
            total = i if is_total else total
            fits = total is not None and tally.explains(last.values[total], last.values[i:])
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
        after_gap = i > 0 and last.lines[i] > last.lines[i - 1] + 1
        if words:
            is_prose = words > 2 and len(set(last.row(i))) >= filled
            is_note = after_gap or ragged or (not values and (filled < used or is_prose))
        else:
            unlike_data = after_gap or ragged or _SENTENCE.search(text)
            is_note = (ragged or not keep_empty_rows) and not values and unlike_data
        if is_note or (_REMARK.search(text) and (words or ragged or not keep_empty_rows)):
            start = tail[i]
    notes[:start] = False
    return notes


def _joined(cells: Cells, row: int) -> str:
    return " ".join(filter(None, cells.row(row)))
