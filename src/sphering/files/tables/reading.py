"""Open a table of any format."""

import gzip
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from sphering.files.scratch import scratch_folder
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

_NPY = b"\x93NUMPY"

# The first bytes decide, not the name: standard input has none, and names are often wrong.
_SIGNATURES = {
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xls",
    b"PAR1\x15": "Parquet",
    b"ARROW1\0\0": "Arrow",
    b"\xff\xff\xff\xff": "Arrow",
    _NPY: "npy",
}
_REFUSED = {
    rb"BZh91AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "packed by bzip2, xz or Zstandard. Unpack it",
    rb"CDF[\x01\x02\x05]": "a netCDF file. Open it with xarray, and save a table as CSV or .npy",
    rb"\x89HDF": "an HDF5 file, as .h5, .h5ad and most .nc files are. Open it with h5py, anndata "
    "or xarray, and save a table as CSV or .npy",
    rb"\$FL[23]@": "an SPSS file. Save it as CSV, in SPSS or after pandas.read_spss",
    rb"<stata_dta>|[f-s][\x01\x02]\x01\0": "a Stata file. Save it as CSV, in Stata or after "
    "pandas.read_stata",
    rb"\0{12}\xc2\xea\x81`|HEADER RECORD\*": "a SAS file. Save it as CSV, in SAS or after "
    "pandas.read_sas",
    rb"MATLAB [57]\.[03] MAT": "a MATLAB file. Save the matrix as CSV, with writematrix",
    rb"RDX[23]\n|X\n\0\0\0[\x02\x03]": "an R data file. Save the table with write.csv",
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
    with ExitStack() as stack:
        path, npy = Path(source), None
        if source == "-" or not (path.is_file() or path.is_dir()):
            # A pipe can be read only once.
            stream = sys.stdin.buffer if source == "-" else stack.enter_context(path.open("rb"))
            start = stream.read(len(_NPY))
            if start == _NPY:
                # Maps of it may outlive this block, and Windows cannot remove a mapped file.
                npy = stack.enter_context(tempfile.TemporaryFile())
                _copy(start, stream, npy)
            else:
                path = stack.enter_context(scratch_folder()) / "input"
                with path.open("wb") as copy:
                    _copy(start, stream, copy)
        form = "npy" if npy else _format(path)
        if form == "npy":
            table = npy_table(npy or stack.enter_context(path.open("rb")), options)
        elif form == "Matrix Market":
            table = market_table(path, options)
        else:
            grid = _grid(path, form, options)
            grid = transposed(grid, options) if options.features_in_rows else grid
            table = assemble(grid, options, progress)
        if options.skip_rows:
            table.notices.append(f"Left out by --skip-rows: {','.join(options.skip_rows)}.")
        yield table


def _copy(start: bytes, rest: IO[bytes], copy: IO[bytes]) -> None:
    try:
        copy.write(start)
        shutil.copyfileobj(rest, copy)
        copy.flush()
    except OSError as error:
        with suppress(OSError):  # Closing tries to write the same bytes again.
            copy.close()
        raise TableError(
            f"Copying it to {tempfile.gettempdir()} failed: {error.strerror}. Pass a file, or name "
            "another folder in TMPDIR."
        ) from None


def _format(path: Path) -> str:
    with open_bytes(path) as file, damaged("gzipped", *GZIP_ERRORS):
        start = file.read(64)
    for mark, what in _REFUSED.items():
        if re.match(mark, start):
            raise TableError(f"This is {what}.")
    form = next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), "text")
    # An editor may have put a byte-order mark first, or saved it as UTF-16.
    if b"%%matrixmarket" in start.replace(b"\0", b"").lower():
        form = "Matrix Market"
    if isinstance(file, gzip.GzipFile) and form not in ("text", "Matrix Market"):
        raise TableError(f"This is a gzipped {form} file. Unpack it first, with gunzip.")
    return form


def _grid(path: Path, form: str, options: ReadOptions) -> CellGrid:
    if form in ("xlsx", "xls"):
        from sphering.files.tables.workbook import workbook_grid

        return workbook_grid(path, form, options)
    return text_grid(path, options) if form == "text" else columnar_grid(path, form, options)
