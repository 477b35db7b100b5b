"""SciPy's sparse matrices and arrays."""

from typing import Any

from sphering.core.layout import Grain, Layout
from sphering.core.precision import Array
from sphering.sources.checks import check_shape, check_type
from sphering.sources.rows import ALL, SLAB_BYTES, Rows


class SparseRows(Rows):
    """A sparse matrix, made dense a slab at a time. With `transposed`, its columns are samples."""

    def __init__(self, matrix: Any, transposed: bool) -> None:
        check_shape(matrix.shape[::-1] if transposed else matrix.shape)
        check_type(matrix.dtype)
        self.matrix = (matrix.T if transposed else matrix).tocsr()
        self.n_rows, width = self.matrix.shape
        self.layout = Layout((width,), matrix.dtype, Grain.of(matrix.dtype))
        self.slab = self._rows_in(SLAB_BYTES, 8)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return self.matrix[rows, columns].toarray()
