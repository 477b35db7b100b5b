"""Write a table as an xlsx workbook, in which text stays text."""

import io
import tempfile
from collections.abc import Iterator
from itertools import chain

import polars as pl
import xlsxwriter

from sphering.files.tables.errors import TableError

# Excel's limits.
_ROWS, _COLUMNS, _CHARACTERS, _DIGITS = 1_048_576, 16_384, 32_767, 15


def write_sheet(
    file: io.RawIOBase, frames: Iterator[pl.DataFrame], n_rows: int, header: bool
) -> None:
    """Write `frames`, of `n_rows` rows in all, as the one sheet of a workbook."""
    first = next(frames)
    if n_rows + header > _ROWS or first.width > _COLUMNS:
        raise TableError(
            f"A sheet holds {_ROWS:,} rows and {_COLUMNS:,} columns, and this table has "
            f"{n_rows + header:,} and {first.width:,}. Write .csv or .parquet instead."
        )
    names = pl.DataFrame([first.columns], orient="row")
    packed = io.BytesIO()
    with (
        tempfile.TemporaryDirectory() as scratch,
        xlsxwriter.Workbook(
            packed, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        ) as book,
    ):
        sheet = book.add_worksheet()
        sheet.freeze_panes(int(header), 0)
        dates = {
            pl.Date: book.add_format({"num_format": "yyyy-mm-dd"}),
            pl.Datetime: book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        row = 0
        for frame in chain([names] * header, [first], frames):
            frame = pl.DataFrame({str(j): _storable(column) for j, column in enumerate(frame)})
            # `write` would make a formula of "=A1" and a link of an address, so it is not used.
            writers = [
                sheet.write_number
                if dtype.is_numeric()
                else sheet.write_string
                if dtype == pl.String
                else sheet.write_datetime
                for dtype in frame.dtypes
            ]
            styles = [dates.get(dtype.base_type()) for dtype in frame.dtypes]
            for cells in frame.iter_rows():
                for column, cell in enumerate(cells):
                    if cell is not None and cell != "":
                        writers[column](row, column, cell, styles[column])
                row += 1
    file.write(packed.getbuffer())


def _storable(column: pl.Series) -> pl.Series:
    """`column` as numbers or dates where a sheet holds those exactly, and otherwise as text."""
    dtype = column.dtype
    if dtype.is_float() and not column.is_infinite().any():
        return column.fill_nan(None)
    if dtype.is_integer() and (column.cast(pl.Float64).abs() < 10**_DIGITS).all():
        return column
    is_local = dtype == pl.Date or (isinstance(dtype, pl.Datetime) and dtype.time_zone is None)
    if is_local and column.dt.year().is_between(1901, 9999).all():
        return column
    text = column.cast(pl.String)
    if (text.str.len_chars() > _CHARACTERS).any():
        raise TableError(
            f"A label is longer than the {_CHARACTERS:,} characters that a sheet's cell holds. "
            "Write .csv or .parquet instead."
        )
    return text
