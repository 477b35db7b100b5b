"""Survey a grid, and make a table of it."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sphering.core.precision import DOUBLE
from sphering.files.tables import limits
from sphering.files.tables.cells import CellBlock, CellGrid
from sphering.files.tables.errors import TableError
from sphering.files.tables.numbers import Indices, Kind, Mask, apply_marks
from sphering.files.tables.options import ReadOptions, as_ranges
from sphering.files.tables.rows import DataRows
from sphering.files.tables.survey import Survey
from sphering.files.tables.table import Batch, DataTable, complete_rows, count_incomplete

_FEWEST_ROWS = 256


def assemble(grid: CellGrid, options: ReadOptions, progress: Callable[[int], None]) -> DataTable:
    """Read `grid` once. A table that is small enough stays in memory, and is not parsed again."""
    rows = DataRows(grid, options)
    survey, kept = rows.settle(lambda: _surveyed(rows, options, progress))

    features, comma = survey.conclude()
    reasons = {j: why for why, mask in survey.reasons().items() for j in np.flatnonzero(mask)}
    # A column with neither a name nor a cell is only a spacer.
    is_named = np.array([bool(name) for name in grid.header or [""] * grid.width])
    exists = is_named | (survey.counts[Kind.BLANK] < survey.rows)
    labels = np.array(sorted(j for j in reasons if exists[j]), np.intp)
    notices = [*grid.notices, *rows.notices(), *survey.notices(labels)]
    if not labels.size and rows.blank and not options.keep_empty_rows:
        # With no labels, only its position ties a score to its row, so blank rows keep theirs.
        if after := [line for line in rows.blank if line > rows.last_line]:
            notices.append(f"Left out: empty rows at the end, {as_ranges(after, grid.prefix)}.")
        if rows.blank[0] < rows.last_line:
            rows.blank_until, kept = rows.last_line, None
            survey, kept = _surveyed(rows, options, progress)
    names = survey.names
    dtypes = [grid.narrow.get(j, DOUBLE) for j in features.tolist()]
    dtype = np.result_type(*set(dtypes))

    def convert(cells: CellBlock) -> Batch:
        values = _values(cells, features, comma).astype(dtype, copy=False)
        columns = [cells.column(j).alias(names[j]) for j in labels.tolist()]
        has_missing = np.isnan(cells.sums[features]).any()
        complete = complete_rows(values) if has_missing else np.ones(len(values), bool)
        return Batch(values, columns, complete)

    def read_again() -> Iterator[Batch]:
        count = 0
        for cells in rows.blocks(lambda: survey.hints):
            count += len(cells)
            yield convert(cells)
        if count != survey.rows:
            raise TableError("The file changed while it was being read. Try again.")

    # Popping frees each block's text as soon as its batch is made.
    held = None if kept is None else [*_joined(convert(kept.pop(0)) for _ in range(len(kept)))]

    def batches() -> Iterator[Batch]:
        return _joined(read_again()) if held is None else iter(held)

    missing = survey.counts[: Kind.TEXT, features].sum(axis=0)
    mark = survey.decimal_mark(features, comma)
    incomplete, empty = count_incomplete(batches() if missing.any() else ())
    return DataTable(
        form=grid.form(),
        columns=[names[j] for j in sorted([*features, *labels])],
        features=[names[j] for j in features],
        dtypes=dtypes,
        labels={names[j]: reasons[j] for j in labels},
        has_header=grid.header is not None,
        n_rows=survey.rows,
        n_incomplete=incomplete,
        n_empty=empty,
        missing={names[j]: int(count) for j, count in zip(features, missing, strict=True) if count},
        skipped=[*grid.skipped, *rows.skipped],
        notices=notices,
        decimal_marks={grid.separator: mark} if mark and grid.separator else {},
        percent={
            names[j]: survey.symbols.has_percent(j)
            for j in features.tolist()
            if survey.symbols.has_percent(j) or j in grid.percent
        },
        batches=batches,
        whole=None if held is None else cache(lambda: np.concatenate([b.values for b in held])),
    )


def _surveyed(
    rows: DataRows, options: ReadOptions, progress: Callable[[int], None]
) -> tuple[Survey, list[CellBlock] | None]:
    """The survey of one reading and, if they are worth keeping, its blocks."""
    survey, size = Survey(rows.grid, options), 0
    least = 8 * rows.grid.height * rows.grid.width
    kept: list[CellBlock] | None = [] if _worth_keeping(least, rows.grid.width) else None
    for cells in rows.blocks(lambda: survey.hints):
        survey.add(cells)
        progress(len(cells))
        size += _size(cells)
        if kept is not None and _worth_keeping(size, rows.grid.width):
            kept.append(cells)
        else:
            kept = None
    return survey, kept


def _joined(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Join the batches of a wide table, whose few rows would not repay the cost of each column."""
    for first in batches:
        run, rows = [first], len(first.values)
        most = min(_FEWEST_ROWS, 4 * limits.BLOCK_BYTES // first.values[0].nbytes)
        while rows < most and (following := next(batches, None)) is not None:
            run.append(following)
            rows += len(following.values)
        if len(run) == 1:
            yield first
            continue
        yield Batch(
            np.concatenate([batch.values for batch in run]),
            [pl.concat(parts) for parts in zip(*(batch.labels for batch in run), strict=True)],
            np.concatenate([batch.complete for batch in run]),
        )


def _size(cells: CellBlock) -> int:
    """The memory that a block holds on to. Each cell of text has a 16-byte view as well."""
    stored = sum(column.estimated_size() for column in cells.originals.values())
    return int(cells.values.nbytes + cells.text.estimated_size() + 17 * len(cells.text) + stored)


def _worth_keeping(size: int, width: int) -> bool:
    """A wide table is kept beyond `KEPT_BYTES`, since streaming it takes a w × w matrix."""
    return size <= max(limits.KEPT_BYTES, 8 * width**2) and limits.fits_in_memory(size)


def _values(cells: CellBlock, features: Indices, comma: Mask) -> NDArray[Any]:
    """The `features` of a block, with thousands separators settled."""
    values = cells.values
    if (cells.kinds >= Kind.POINT_OR_THOUSANDS).any():
        columns = cells.text_columns
        values[:, columns] = apply_marks(values[:, columns], cells.kinds, comma[columns])
    if (np.diff(features) == 1).all():
        return values[:, features[0] : features[-1] + 1]
    return values[:, features]
