"""Open a table of any format."""

import gzip
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sphering.files.tables.assembly import assemble
from sphering.files.tables.cells import CellGrid
from sphering.files.tables.columnar import columnar_grid
from sphering.files.tables.decoding import GZIP_ERRORS, open_bytes
from sphering.files.tables.delimited import text_grid
from sphering.files.tables.errors import TableError, damaged
from sphering.files.tables.matrices import market_table, npy_table
from sphering.files.tables.options import ReadOptions
from sphering.files.tables.table import DataTable
from sphering.files.tables.transposed import transposed

# The first bytes decide, not the name: standard input has none, and names are often wrong.
_SIGNATURES = {
    b"PK\x03\x04": "xlsx",
    b"PAR1\x15": "Parquet",
    b"ARROW1\0\0": "Arrow",
    b"\xff\xff\xff\xff": "Arrow",
    b"\x93NUMPY": "npy",
}
_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password. Save it as xlsx or CSV",
    b"BZh91AY": "packed by bzip2. Unpack it, or use gzip",
    b"\xfd7zXZ": "packed by xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "packed by Zstandard. Unpack it, or use gzip",
}


@contextmanager
def open_table(
    source: str | os.PathLike[str],
    options: ReadOptions | None = None,
    progress: Callable[[int], None] = lambda rows: None,
) -> Iterator[DataTable]:
    """Read the table in the file `source`, or on standard input for "-".

    The file is checked from end to end before the table is yielded, and `progress` is told the
    rows in each block on the way. Raises `TableError` for what is wrong in the file.
    """
    options = options or ReadOptions()
    if options.decimal not in (None, ".", ","):
        raise TableError(f"--decimal {options.decimal!r} is neither a point nor a comma.")
    with ExitStack() as stack:
        path = Path(source)
        if source == "-" or not (path.is_file() or path.is_dir()):
            # A pipe can be read only once.
            stream = sys.stdin.buffer if source == "-" else stack.enter_context(path.open("rb"))
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "input"
            try:
                with path.open("wb") as copy:
                    shutil.copyfileobj(stream, copy)
            except OSError as error:
                raise TableError(
                    f"Copying it to {tempfile.gettempdir()} failed: {error.strerror}. Pass a file, "
                    "or name another folder in TMPDIR."
                ) from None
        form = _format(path)
        if form == "npy":
            yield npy_table(path, options)
        elif form == "Matrix Market":
            yield market_table(path, options)
        else:
            grid = _grid(path, form, options)
            if options.features_in_rows:
                grid = transposed(grid, options.keep_empty_rows)
            yield assemble(grid, options, progress)


def _format(path: Path) -> str:
    with open_bytes(path) as file, damaged("gzipped", *GZIP_ERRORS):
        start = file.read(64)
    for mark, what in _REFUSED.items():
        if start.startswith(mark):
            raise TableError(f"This is {what}.")
    form = next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), "text")
    # An editor may have put a byte-order mark first, or saved it as UTF-16.
    if b"%%matrixmarket" in start.replace(b"\0", b"").lower():
        form = "Matrix Market"
    if isinstance(file, gzip.GzipFile) and form not in ("text", "Matrix Market"):
        raise TableError(f"This is a gzipped {form} file. Unpack it first, with gunzip.")
    return form


def _grid(path: Path, form: str, options: ReadOptions) -> CellGrid:
    if form == "xlsx":
        from sphering.files.tables.workbook import workbook_grid

        return workbook_grid(path, options)
    return text_grid(path, options) if form == "text" else columnar_grid(path, form, options)
