"""Read a sheet of an xlsx workbook."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from sphering.files.tables import limits
from sphering.files.tables.cells import CellGrid, Cells, Hints
from sphering.files.tables.errors import TableError, damaged, listed, quoted
from sphering.files.tables.layout import Preview, TableStart, find_layout
from sphering.files.tables.options import ReadOptions

_PREVIEW_CELLS = 50_000
_FEWEST_PREVIEW_ROWS = 50

_CELL_BYTES = 64
"""The parser's 32 for a cell, and its text and its number in Polars."""

_MOST_EMPTINESS = 100
"""A rectangle with this many cells for each filled one is stretched by a stray entry."""

# A cell that has only a style closes itself, and takes no room.
_FILLED_CELL = re.compile(rb"""\sr=["']([A-Za-z]{1,7})([0-9]{1,10})["'][^>/]{0,200}>""")
# fastexcel gives a time of day the date before Excel's first, and a date a midnight.
_MADE_UP = "^(?:1899-12-31 (?<time>[0-9:.]+)|(?<date>[0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00)$"
_LONGEST_TAG = 256
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)


def workbook_grid(path: Path, options: ReadOptions) -> CellGrid:
    """Find the table on the chosen sheet or, if none is chosen, on the one that has a table."""
    with damaged("an xlsx workbook", fastexcel.FastExcelError, OSError, *_ZIP_ERRORS):
        _check_size(path)
        # Given a path, fastexcel would go by its extension.
        book = fastexcel.read_excel(path.read_bytes())
        names = book.sheet_names if options.sheet is None else [_choose(book, options.sheet)]
        grids = {name: grid for name in names if (grid := _sheet_grid(book, name, options))}
    if not grids:
        raise TableError(f"No table of numbers was found on {listed([*map(quoted, names)])}.")
    # A cover sheet may have a number or two, but no more than a column of them.
    tables = [name for name, (*_, is_wide) in grids.items() if is_wide] or list(grids)
    if len(tables) > 1:
        raise TableError(
            f"Several sheets have tables: {listed([*map(quoted, tables)])}. "
            "Choose one with --sheet."
        )
    chosen, layout, _ = grids[tables[0]]
    layout.check()
    return chosen


def _choose(book: fastexcel.ExcelReader, sheet: str) -> str:
    names = book.sheet_names
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    if sheet in names or sheet in by_position:
        return sheet if sheet in names else by_position[sheet]
    raise TableError(
        f"The workbook has no sheet {quoted(sheet)}. "
        f"Give --sheet one of {listed([*map(quoted, names)])}."
    )


def _check_size(path: Path) -> None:
    """Refuse a workbook that would take too much memory, before the parser tries."""
    with zipfile.ZipFile(path) as archive:
        # `zipfile` stops at a part's declared size and checks its sum, so a false one is caught.
        size = sum(part.file_size for part in archive.infolist())
        if size > limits.MAX_WORKBOOK_BYTES:
            raise TableError(
                f"The workbook unpacks to {size >> 20:,} MB, and the limit is "
                f"{limits.MAX_WORKBOOK_BYTES >> 20:,} MB. Save the sheet as CSV."
            )
        if not any(name.endswith(".xml") for name in archive.namelist()):
            raise TableError(
                "This is a zip archive, not a workbook. Unpack it, and pass the table."
            )
        for part in archive.infolist():
            rows, columns, filled, tail = 0, 0, 0, b""
            with archive.open(part) as xml:
                while piece := xml.read(limits.BLOCK_BYTES):
                    if cells := _FILLED_CELL.findall(tail + piece):
                        letters, numbers = zip(*cells, strict=True)
                        filled += len(cells)
                        rows = max(rows, *map(int, set(numbers)))
                        columns = max(columns, *map(_column_number, set(letters)))
                    tail = piece[-_LONGEST_TAG:]
            _check_span(rows, columns, filled)


def _check_span(rows: int, columns: int, filled: int) -> None:
    """The parser pays for every cell in the rectangle, and aborts if memory runs out."""
    if rows * columns > limits.MAX_SHEET_CELLS:
        trouble = f"and the limit is {limits.MAX_SHEET_CELLS:,} cells"
    elif rows * columns > max(limits.ANY_SHEET_CELLS, _MOST_EMPTINESS * filled):
        trouble = f"but only {filled:,} cells hold anything"
    elif not limits.fits_in_memory(rows * columns * _CELL_BYTES):
        trouble = "which need more memory than is free"
    else:
        return
    raise TableError(
        f"A sheet spans {rows:,} rows and {columns:,} columns, {trouble}. Delete far-off cells, "
        "or save it as CSV."
    )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**k for k, letter in enumerate(reversed(letters.upper())))


def _sheet_grid(
    book: fastexcel.ExcelReader, name: str, options: ReadOptions
) -> tuple[CellGrid, TableStart, bool] | None:
    """The table on a sheet, if it has one, and whether it has several columns of numbers."""
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    if not sheet.width or (sheet.visible != "visible" and options.sheet is None):
        return None
    frame = _exact_text(book, sheet)
    head = frame.head(max(_FEWEST_PREVIEW_ROWS, _PREVIEW_CELLS // frame.width)).fill_null("")
    preview = Preview([list(row) for row in head.iter_rows()])
    layout = find_layout(preview, options)
    if layout is None:
        return None

    def blocks(hints: Callable[[], Hints]) -> Iterator[Cells]:
        step = max(_FEWEST_PREVIEW_ROWS, limits.BLOCK_BYTES // 8 // frame.width)
        # A short last block could part the notes from the table's end, so it joins the one before.
        starts = range(layout.start, max(len(frame) - step // 2, layout.start + 1), step)
        for start, stop in zip(starts, [*starts[1:], len(frame)], strict=True):
            rows = frame[start:stop]
            yield Cells.from_frame(rows, start + 1 + np.arange(len(rows)), hints().point)

    grid = CellGrid(
        form=lambda: f"sheet {quoted(name)}",
        width=frame.width,
        header=layout.header and layout.header + [""] * (frame.width - layout.width),
        blocks=blocks,
        above=layout.above,
        decimal=options.decimal,
        place=lambda row, column: f"row {row:,}",
    )
    return grid, layout, bool(preview.numeric.sum() > 1)


def _exact_text(book: fastexcel.ExcelReader, sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """Correct fastexcel's text, which rounds numbers to nine decimals and pads dates and times."""

    def cells_as(dtype: fastexcel.DType) -> pl.Series:
        typed = book.load_sheet(sheet.name, header_row=None, skip_rows=0, dtypes=dtype)
        return pl.concat(pl.DataFrame(typed).get_columns())

    cells, numbers = pl.concat(pl.DataFrame(sheet).get_columns()), cells_as("float")
    rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    cells = numbers.cast(pl.String).zip_with(rounded, cells)
    cells = cells.str.replace(_MADE_UP, "$time$date")
    if cells.str.contains("[0-9],[0-9]").any():
        # Among decimal commas, 1.234 typed as text has thousands, but stored as a number it has
        # not, which a fourth decimal makes plain. Only stored numbers can be read as flags.
        is_stored = cells_as("boolean").is_not_null()
        cells = cells.str.replace(r"^(-?[0-9]+\.[0-9]{3})$", "${1}0").zip_with(is_stored, cells)
    n = len(cells) // sheet.width
    return pl.DataFrame({str(j): cells.slice(j * n, n) for j in range(sheet.width)})
