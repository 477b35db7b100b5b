"""Tables as people save them, read and written in batches.

A reader (`delimited`, `workbook`, `columnar`) turns a file into a `CellGrid`: a header and
`CellBlock`s. One pass over the grid, the `survey`, settles which columns hold numbers and which
hold labels. The result is a `DataTable`, which hands out `Batch`es as often as it is asked.
"""

from sphering.files.tables.errors import TableError
from sphering.files.tables.options import ReadOptions
from sphering.files.tables.reading import open_table
from sphering.files.tables.table import Batch, DataTable
from sphering.files.tables.writing import output_format, write_table

__all__ = [
    "Batch",
    "DataTable",
    "ReadOptions",
    "TableError",
    "open_table",
    "output_format",
    "write_table",
]
