"""Turn a grid whose features are in rows, so that the usual rules apply to it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from sphering.files.tables import limits
from sphering.files.tables.cells import Cells, Grid, Hints
from sphering.files.tables.errors import TableError, quoted
from sphering.files.tables.numbers import Indices, Kind
from sphering.files.tables.roles import IDENTIFIER, column_names
from sphering.files.tables.rows import Rows

_CELL_BYTES = 48
"""A cell's text and number, and their turned copies."""


def transposed(grid: Grid, keep_empty_rows: bool) -> Grid:
    """Each column of `grid` becomes a row. Its header becomes a column of labels."""
    rows = Rows(grid, keep_empty_rows=False)
    text, lines, numbers, words = rows.settle(lambda: _gathered(rows))
    header = grid.header or [""] * grid.width
    is_names = (words > 0) & (numbers <= words // 2)
    # The first column is where names belong, so less is asked of it.
    first, *others = np.flatnonzero(numbers + words)
    headed_as_names = grid.header is not None and (
        not header[first] or IDENTIFIER.search(header[first]) is not None
    )
    is_names[first] = bool(others) and (words[first] >= numbers[first] or headed_as_names)
    namers = np.flatnonzero(is_names)
    named = np.array([bool(name) for name in header])
    samples = np.flatnonzero(~is_names & ((numbers + words > 0) | named | keep_empty_rows))
    has_labels = grid.header is not None

    def blocks(hints: Callable[[], Hints]) -> Iterator[Cells]:
        # In even parts, so that a short last one does not part the totals from each other.
        parts = -(-len(samples) // max(1, limits.BLOCK_BYTES // 8 // len(lines)))
        for chosen in np.array_split(samples, parts) if parts else []:
            cells = text.gather((grid.width * np.arange(len(lines))[:, None] + chosen).ravel())
            if has_labels:
                cells = pl.concat([pl.Series([header[j] for j in chosen]), cells])
            yield Cells.from_text(cells, chosen + 1, hints().point)

    features = [f"x{i + 1}" for i in range(len(lines))] if has_labels else None
    if namers.size:
        features = text.gather_every(grid.width, int(namers[0])).fill_null("").to_list()
    if features is not None and has_labels:
        features = [header[namers[0]] if namers.size else "", *features]
    names = column_names(grid.header, grid.width)
    narrow = [grid.narrow[j] for j in samples.tolist() if j in grid.narrow]
    return replace(
        grid,
        width=has_labels + len(lines),
        header=features,
        blocks=blocks,
        above=rows.skipped + [f"column {quoted(names[j])}" for j in namers[1:]],
        typed=False,
        narrow=dict.fromkeys(range(len(lines) + 1), min(narrow)) if narrow else {},
        labels=frozenset([0] if has_labels else []),
        place=lambda field, column: (
            f"{grid.place(lines[column - has_labels], field)}, field {field:,}"
        ),
    )


def _gathered(rows: Rows) -> tuple[pl.Series, list[int], Indices, Indices]:
    """All cells, each row's line, and each column's count of numbers and of words.

    Row after row of the file is column after column of the turned table.
    """
    width = rows.grid.width
    texts, lines = [], []
    numbers, words = np.zeros((2, width), np.intp)
    for cells in rows.blocks(lambda: Hints.none(width)):
        kinds = cells.all_kinds()
        numbers += (kinds >= Kind.PLAIN).sum(axis=0)
        words += (kinds == Kind.TEXT).sum(axis=0)
        texts.append(_row_after_row(cells))
        lines += cells.lines.tolist()
        _check_size(len(lines), width)
    if not numbers.any():
        raise TableError("The table has no numbers.")
    return pl.concat(texts, rechunk=True), lines, numbers, words


def _row_after_row(cells: Cells) -> pl.Series:
    text = cells.text
    if cells.originals is not None:
        # By way of float64, so that float32 values keep all their digits.
        columns = (c.cast(pl.Float64) if c.dtype.is_float() else c for c in cells.originals)
        text = pl.concat([column.cast(pl.String) for column in columns], rechunk=True)
    return text.gather(np.arange(len(text)).reshape(-1, len(cells)).T.ravel())


def _check_size(rows: int, columns: int) -> None:
    limits.check_columns(rows)
    if not limits.fits_in_memory(rows * columns * _CELL_BYTES):
        raise TableError(
            f"Turning a table of over {rows:,} × {columns:,} cells needs more memory than is free. "
            "Save it with samples in rows, or as .npy."
        )
