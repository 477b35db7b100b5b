"""What every reader hands to the survey: a grid, in blocks of cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from sphering.core.precision import DType
from sphering.files.tables.numbers import Floats, Indices, Kind, Kinds, Mask, read_numbers


@dataclass(frozen=True)
class Hints:
    """What earlier blocks have shown about each column, so that later ones parse faster.

    All are of shape (width,). A column in `point` or `comma` is a feature with that decimal mark.
    One that is also `tidy` has held only bare numbers, and need not be read as text at all.
    """

    point: Mask
    comma: Mask
    tidy: Mask

    @classmethod
    def none(cls, width: int) -> Self:
        """Nothing is known, so every cell is read as text."""
        return cls(*np.zeros((3, width), bool))


@dataclass(frozen=True)
class Cells:
    """A block of n rows and w columns, of which t were read as text.

    Attributes
    ----------
    values : (n, w)
        Each cell's number, or NaN.
    text_columns : (t,)
        The columns that were read as text, ascending.
    text : (t · n,)
        Their cells, one column after another; null where blank. One long series costs the same
        few calls at any width, where a frame would cost a few for each column.
    kinds : (n, t)
        The `Kind` of each of those cells.
    lines : (n,)
        Where each row is in the file, counted from 1.
    excess : (n,)
        How many fields each line has beyond w; negative for a short line.
    originals
        The columns as a typed format stores them, from which its labels are taken.
    """

    values: Floats
    text_columns: Indices
    text: pl.Series
    kinds: Kinds
    lines: Indices
    excess: Indices
    originals: pl.DataFrame | None = None

    @classmethod
    def from_text(cls, text: pl.Series, lines: Indices, point: Mask) -> Self:
        """Read cells given column after column; `point` (w,) is as in `Hints`."""
        n, width = len(lines), len(point)
        text = text.str.strip_chars()
        values, kinds = read_numbers(text, np.repeat(point, n))
        if not kinds.all():
            text = text.replace("", None)
        values, kinds = values.reshape(width, n).T, kinds.reshape(width, n).T
        return cls(values, np.arange(width), text, kinds, lines, np.zeros(n, np.intp))

    @classmethod
    def from_rows(cls, rows: Sequence[list[str]], lines: Indices, point: Mask) -> Self:
        """Read rows of any length, padded or cut to the width of `point`."""
        width = len(point)
        excess = np.array([len(row) - width for row in rows], np.intp)
        fitted = list(rows)
        for index in np.flatnonzero(excess).tolist():
            row = rows[index]
            fitted[index] = row[:width] + [""] * (width - len(row))
            if excess[index] > 0 and not "".join(row[width:]).strip():
                excess[index] = 0
        text = pl.Series(list(chain.from_iterable(zip(*fitted, strict=True))), dtype=pl.String)
        return replace(cls.from_text(text, lines, point), excess=excess)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, lines: Indices, point: Mask) -> Self:
        """Read a frame whose columns are numbers or strings."""
        is_text = np.array([dtype == pl.String for dtype in frame.dtypes])
        text_columns = np.flatnonzero(is_text)
        columns = frame.get_columns()
        strings = [pl.Series(dtype=pl.String), *(columns[j] for j in text_columns)]
        cells = cls.from_text(pl.concat(strings, rechunk=True), lines, point[is_text])
        values = np.empty(frame.shape, order="F")
        values[:, is_text] = cells.values
        for j in np.flatnonzero(~is_text):
            values[:, j] = columns[j].to_numpy()
        return replace(cells, values=values, text_columns=text_columns)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Indices) -> Self:
        """The rows at these positions."""
        starts = len(self) * np.arange(len(self.text_columns))
        return replace(
            self,
            values=self.values[rows],
            text=self.text.gather((starts[:, None] + rows).ravel()),
            kinds=self.kinds[rows],
            lines=self.lines[rows],
            excess=self.excess[rows],
            originals=None if self.originals is None else self.originals[rows],
        )

    def where(self, rows: Mask) -> Self:
        """The rows where `rows` (n,) is true."""
        return self if rows.all() else self.take(np.flatnonzero(rows))

    def all_kinds(self) -> Kinds:
        """The kind of every cell, (n, w)."""
        kinds = np.where(np.isnan(self.values), Kind.BLANK, Kind.PLAIN).astype(np.uint8)
        kinds[:, self.text_columns] = self.kinds
        return kinds

    def empty_rows(self) -> Mask:
        """The rows with nothing in them, (n,)."""
        # Two cheap tests rule out nearly every row, before all its numbers are looked at.
        empty = np.isnan(self.values[:, 0]) & (self.kinds == Kind.BLANK).all(axis=1)
        empty[empty] = np.isnan(self.values[empty]).all(axis=1)
        return empty & (self.excess <= 0)

    def column(self, index: int) -> pl.Series:
        """Column `index` as a label: its stored values, or else its text."""
        if self.originals is not None:
            return self.originals.to_series(index)
        start = int(np.searchsorted(self.text_columns, index)) * len(self)
        return self.text.slice(start, len(self))

    def row(self, index: int) -> list[str]:
        """The text in row `index`."""
        return self.text.gather_every(len(self), index).fill_null("").to_list()

    def joined(self, index: int) -> str:
        """Row `index` as a line for the user."""
        return " ".join(filter(None, self.row(index)))


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A table that has been found in its file, before its columns are understood.

    Attributes
    ----------
    form
        Gives the format in words. An encoding may be known only after the last block.
    header
        The names as written, or None where there are none.
    blocks
        Reads the rows below the header, from the start each time. It calls its argument for
        fresh `Hints` before each block.
    above
        Titles and notes that were passed over.
    typed
        Whether a program laid the table out, so that it has no notes and no empty rows.
    decimal
        The decimal mark, if it is known.
    likely
        The mark that the format makes likely. It decides 1.234 and 1,234 when no cell does.
    narrow
        The type of each column that is stored in float32 or float16.
    labels
        The columns that are labels, whatever they hold.
    place
        Says in words where the cell at (line, column) is in the file.
    """

    form: Callable[[], str]
    width: int
    header: list[str] | None
    blocks: Callable[[Callable[[], Hints]], Iterator[Cells]]
    above: list[str] = field(default_factory=list)
    typed: bool = False
    decimal: str | None = None
    likely: str | None = None
    narrow: dict[int, DType] = field(default_factory=dict)
    labels: frozenset[int] = frozenset()
    place: Callable[[int, int], str] = lambda line, column: f"line {line:,}"
