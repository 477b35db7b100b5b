"""Find the table in the first rows of a file: past the titles, with or without a header."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, compress

import numpy as np
import polars as pl

from sphering.files.tables import limits
from sphering.files.tables.errors import TableError, quoted
from sphering.files.tables.headers import names_columns
from sphering.files.tables.numbers import Floats, Kind, Mask, read_numbers
from sphering.files.tables.options import ReadOptions

_UNIT = re.compile(
    r"[(\[].*[)\]]|units?|[-%°$€£]|°[CF]|[kcmµnd]?(?:g|m|l|L|s|Hz|V|W|Pa)[²³23]?(?:/\w+)?|min|h"
)

_RULE = re.compile("[-=_+:]+")


@dataclass(frozen=True)
class TableStart:
    """The table's names, the index of its first row of data, and what was passed over.

    `doubt` is the text of that row, if it may as well be the header.
    """

    width: int
    header: list[str] | None
    start: int
    above: list[str]
    doubt: str | None = None

    def check(self) -> None:
        """Refuse to guess. This waits until the dialect or the sheet has been chosen."""
        if self.doubt is not None:
            raise TableError(
                f"The first row, {quoted(self.doubt)}, may be names or data: it has numbers, but "
                "differs from those below. Say which with --header or --no-header."
            )


class Preview:
    """The first rows of a file, fitted to the width that most of their numbers agree on.

    `rows` keeps the text at its own length. `values` and the masks `is_number`, `is_text` and
    `is_filled` are (n, width). `numeric` and `used` (width,) mark the columns that hold mostly
    numbers, and anything at all. `regular` (n,) marks the rows as wide as the table.
    """

    def __init__(self, rows: list[list[str]]) -> None:
        lengths = np.array([len(row) for row in rows], np.intp)
        limits.check_columns(int(lengths.max(initial=0)))
        self.rows = [[cell.strip() for cell in row] for row in rows]
        text = pl.Series(list(chain.from_iterable(self.rows)), dtype=pl.String)
        values, kinds = read_numbers(text)
        owner = np.repeat(np.arange(len(rows)), lengths)
        position = np.arange(len(text)) - (np.cumsum(lengths) - lengths)[owner]

        numbers = np.bincount(owner[kinds >= Kind.PLAIN], minlength=len(rows))
        votes: Counter[int] = Counter()
        for length, count in zip(lengths.tolist(), numbers.tolist(), strict=True):
            votes[length] += count
        self.width = max(votes, key=lambda length: (votes[length], length), default=0)
        if self.width * len(rows) > limits.MAX_SHEET_CELLS:
            self.width = 0  # One long line among very many short ones is not a table.

        inside = position < self.width
        self.values = np.full((len(rows), self.width), np.nan)
        self.values[owner[inside], position[inside]] = values[inside]
        grid = np.zeros(self.values.shape, np.uint8)
        grid[owner[inside], position[inside]] = kinds[inside]
        self.is_number, self.is_text = grid >= Kind.PLAIN, grid == Kind.TEXT
        self.is_filled = grid != Kind.BLANK
        self.regular = lengths == self.width
        self.filled = np.bincount(owner[kinds != Kind.BLANK], minlength=len(rows))

        # Titles can have numbers too, but the body has most of them.
        body = self.regular & (2 * numbers >= numbers[self.regular].max(initial=0)) & (numbers > 0)
        in_body = self.is_number[body].sum(axis=0)
        self.numeric: Mask = (in_body > 0) & (in_body >= self.is_text[body].sum(axis=0))
        self.used: Mask = self.is_filled[body].any(axis=0)
        self.numbers = self.is_number[:, self.numeric].sum(axis=1)
        self.words = self.is_text[:, self.numeric].sum(axis=1)

    def is_names(self, index: int) -> bool:
        """Whether row `index` has words above the numbers, and fits the table."""
        words, numbers, row = self.words[index], self.numbers[index], self.rows[index]
        if self.is_short(index):
            return bool(self.is_text[index].sum() >= self.is_number[index].sum())
        fits = len(row) >= self.width - 1 and 2 * self.filled[index] >= self.used.sum()
        corner = self.used.argmax()
        nameless = self.numeric[corner] and not self.is_filled[index, corner]
        covers = 2 * (words + numbers) > self.numeric.sum() - nameless
        return bool(fits and covers and words >= max(numbers, 1))

    def is_short(self, index: int) -> bool:
        """Whether row `index` lacks just a field above the row names, as R writes a header."""
        if not self.filled[index] == len(self.rows[index]) == self.width - 1 > 0:
            return False
        first = self.values[index + 1 :, 0][self.regular[index + 1 :]]
        # Row numbers repeat where tables were stacked. Words over numbers are a header even so.
        may_repeat = self.numeric[-1] and not self.is_number[index].any()
        names = not self.numeric[0] or (
            (first == np.rint(first)).all() and (may_repeat or len(np.unique(first)) == len(first))
        )
        return bool(self.used[0] and self.used[-1] and names)


def find_layout(preview: Preview, options: ReadOptions) -> TableStart | None:
    """Where the table starts in `preview`, or None if it has no numbers."""
    if options.expected and options.header is not False and not options.features_in_rows:
        wanted = set(options.expected)
        named = next((i for i, row in enumerate(preview.rows) if wanted <= set(row)), None)
        if named is not None:
            return _layout(preview, named)
    first = _first_data_row(preview)
    if first is None:
        return None
    header = _names_above(preview, first)
    if options.header is False:
        return _layout(preview, None, first if header is None else header)
    if header is not None:
        return _layout(preview, header)
    if is_header := options.header or _is_header_of_numbers(preview, first):
        return _layout(preview, first)
    doubt = None if is_header is False else ", ".join(compress(preview.rows[first], preview.used))
    # Rows with most of their numbers missing belong to the table too.
    while first and preview.regular[first - 1] and _is_sparse_data(preview, first - 1):
        first -= 1
    return replace(_layout(preview, None, first), doubt=doubt)


def _layout(preview: Preview, header: int | None, first: int = 0) -> TableStart:
    def passed_over(rows: list[list[str]]) -> list[str]:
        return [" ".join(filter(None, row)) for row in rows if any(row)]

    if header is None:
        return TableStart(preview.width, None, first, passed_over(preview.rows[:first]))
    names = [""] * preview.is_short(header) + preview.rows[header]
    # NumPy writes its header as a comment.
    names = names[1:] if names[0] == "#" and len(names) == preview.width + 1 else names
    names[0] = names[0].removeprefix("# ")
    while len(names) > max(preview.width, 1) and not names[-1]:
        names.pop()
    names += [""] * (preview.width - len(names))
    start = header + 1 + _is_units(preview, header + 1)
    above = passed_over(preview.rows[:header] + preview.rows[header + 1 : start])
    return TableStart(len(names), names, start, above)


def _first_data_row(preview: Preview) -> int | None:
    """The first row whose number columns hold mostly numbers."""
    is_data = (preview.numbers > preview.words) & (2 * preview.numbers >= preview.numeric.sum())
    is_data &= preview.filled <= preview.width
    if not is_data.any():
        some = np.flatnonzero(preview.numbers * preview.regular)
        return int(some[0]) if some.size else None
    start = 0
    # Export details, such as "Samples: 40", can look like rows of a narrow table. They end at an
    # empty line, and a header follows.
    for index in range(1, len(preview.rows)):
        if not preview.filled[index - 1] and preview.is_names(index) and is_data[index:].any():
            start = index
            break
        if preview.filled[index - 1] > 2 and is_data[index - 1]:
            break
        if is_data[index - 1] and not preview.is_text[index - 1, 0]:
            break
    first = start + int(is_data[start:].argmax())
    # Word vectors begin with their count and their length.
    counts = preview.rows[first]
    if len(counts) == 2 and counts[0].isdigit() and counts[1] == str(preview.width - 1):
        later = np.flatnonzero(is_data[first + 1 :])
        if preview.width > 2 and not preview.numeric[0] and later.size:
            return first + 1 + int(later[0])
    return first


def _names_above(preview: Preview, first: int) -> int | None:
    """The header among the rows above `first`: the nearest that names the most columns."""
    candidates: list[int] = []
    for index in reversed(range(first)):
        if preview.is_names(index):
            candidates.append(index)
        elif candidates:
            break
    named = [index for index in candidates if not _is_units(preview, index)] or candidates[-1:]
    if preview.numeric.sum() == 1 < preview.width:
        # One word in the one number column may be a slip in the data, which must not be skipped.
        named.reverse()

    def distinct(index: int) -> tuple[bool, int, int]:
        row, fits = preview.rows[index], preview.filled[index] <= preview.width
        words = preview.is_text[index] & (preview.numeric | preview.is_short(index))
        return fits, len(set(compress(row, words))), len(set(row) - {""})

    return max(named, key=distinct, default=None)


def _is_units(preview: Preview, index: int) -> bool:
    """Whether row `index` gives the units of the number columns, or only underlines them."""
    if index >= len(preview.rows) or preview.numbers[index] or not preview.is_text[index].any():
        return False
    if _RULE.fullmatch("".join(preview.rows[index])):
        return True
    cells = zip(preview.rows[index], preview.numeric, strict=False)
    units = [bool(_UNIT.fullmatch(cell)) for cell, numeric in cells if numeric and cell]
    return 2 * sum(units) > len(units)


def _is_sparse_data(preview: Preview, index: int) -> bool:
    return bool(preview.is_filled[index, preview.numeric].any() and not preview.words[index])


def _is_header_of_numbers(preview: Preview, index: int) -> bool | None:
    """Whether the first row of numbers names the columns; None if that is in doubt."""
    if index + 1 == len(preview.rows):
        return False
    corner = preview.used.argmax()
    is_open = not preview.is_filled[index, corner]
    if preview.is_short(index) or (is_open and _may_name_rows(preview.values[index + 1 :, corner])):
        return True
    columns = preview.is_number[index] & preview.numeric
    rows = index + 1 + np.flatnonzero(preview.numbers[index + 1 :] * preview.regular[index + 1 :])
    words = np.flatnonzero(preview.is_text[index])[:1]
    labels = [preview.rows[i][j] for j in words for i in (index, *rows)]
    found = names_columns(preview.values[index, columns], preview.values[rows][:, columns], labels)
    # Above measurements, an empty first cell may be a missing value.
    return (found is not False or None) if is_open else found


def _may_name_rows(values: Floats) -> bool:
    """Whether a column has only words, whole numbers, or numbers in order, as times are."""
    values = values[np.isfinite(values)]
    rises = values[1:] > values[:-1]
    return bool((values == np.rint(values)).all() or rises.all() or not rises.any())
