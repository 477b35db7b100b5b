"""pandas, Polars and Arrow frames, read a slab of rows at a time."""

import math
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sphering.core import threads
from sphering.core.layout import Grain, Layout
from sphering.core.precision import DOUBLE, Array, DType
from sphering.sources.arrays import ArrayRows
from sphering.sources.batches import Stream
from sphering.sources.checks import check_shape
from sphering.sources.frame_libraries import Frame, number_type
from sphering.sources.overlap import is_overwritten
from sphering.sources.rows import ALL, BLOCK_BYTES, SLAB_BYTES, Rows

# Fetching a slab costs about a microsecond for each column, as copying this many of its rows does.
# So a slab has at least that many, within four times the usual size, and never under the least.
_FETCH_ROWS = 2048
_LEAST_SLAB_ROWS = 256

# With fewer columns, trying one copies too much of the frame; with more, trying all takes too long.
_VIEWED_WIDTHS = range(8, 1025)

_NESTED = ("list", "large_list", "fixed_size_list", "array", "struct")


class FrameRows(Rows):
    """A frame too large to convert whole. With `transposed`, its columns are the samples."""

    read_cost = 1e-9

    def __init__(self, frame: Frame, layout: Layout, transposed: bool) -> None:
        self.frame, self.layout, self.transposed = frame, layout, transposed
        self.n_rows = frame.shape[transposed]
        usual = self._rows_in(SLAB_BYTES, layout.dtype.itemsize)
        rows = max(_LEAST_SLAB_ROWS, usual, 0 if transposed else min(_FETCH_ROWS, 4 * usual))
        self.slab = threads.even_spans(self.n_rows, rows)[0].stop
        # Threads that convert at once hand Python's lock to and fro at every column.
        self._converting = threading.Lock()

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        with self._converting:
            if self.transposed:
                return self.frame.cells(columns, rows, self.layout.dtype).T
            return self.frame.cells(rows, columns, self.layout.dtype)

    def is_overwritten_by(self, out: Any, first_row: int = 0) -> bool:
        pieces = self._pieces() if isinstance(out, np.ndarray) else ()
        # Each is looked at, since any may overlap other rows.
        return sum(is_overwritten(piece, out, first_row + row) for row, piece in pieces) > 0

    def _pieces(self) -> Iterator[tuple[int, Array]]:
        """Yield the frame's own arrays, with their samples first, after their first row."""
        for column in range(self.frame.shape[1]):
            row = 0
            for chunk in self.frame.chunks(column):
                yield (column, chunk[None]) if self.transposed else (row, chunk)
                row += len(chunk)


class ViewedRows(FrameRows):
    """A frame whose columns are arrays already. Joining those is twice as fast as asking it to."""

    read_cost = 0.0

    def __init__(self, frame: Frame, layout: Layout, columns: list[Array]) -> None:
        super().__init__(frame, layout, False)
        self.columns, self.slab = columns, self._rows_in(BLOCK_BYTES, layout.dtype.itemsize)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return np.array([each[rows] for each in self.columns[columns]], self.layout.dtype).T


def frame_rows(frame: Frame, transposed: bool) -> Rows:
    """Check a frame's columns, and return it as a source."""
    shape = frame.shape[::-1] if transposed else frame.shape
    check_shape(shape)
    if frame.may_repeat_labels and len(set(frame.labels)) < len(frame.labels):
        repeated = next(name for name, count in Counter(frame.labels).items() if count > 1)
        raise ValueError(f"X has several columns named {repeated!r}. Rename them.")
    dtypes = _column_types(frame) or [DOUBLE]
    distinct = set(dtypes)
    dtype = np.result_type(*distinct)
    grain = max(map(Grain.of, distinct)) if transposed else Grain.of_columns(dtypes)
    labels = frame.row_labels() if transposed else frame.labels
    # A frame made from an array is only numbered.
    names = tuple(map(str, labels)) if any(isinstance(label, str) for label in labels) else None
    layout = Layout(shape[1:], dtype, grain, names)
    one_slab = SLAB_BYTES * (4 if frame.shape[0] <= _FETCH_ROWS else 1)
    if shape[0] * shape[1] * dtype.itemsize > one_slab and not frame.is_array(dtype):
        views = None if transposed else _views(frame)
        return ViewedRows(frame, layout, views) if views else FrameRows(frame, layout, transposed)
    values = frame.cells(ALL, ALL, dtype)
    return ArrayRows(values.T if transposed else values, layout)


def to_frame(
    values: Array, names: Sequence[str] | None, library: str, like: Any, transposed: bool = False
) -> Any:
    """Return samples as a frame of `library`. If it and `like` are pandas', they keep their labels.

    `like` may be a stream that has been transformed. With `transposed`, the samples lie along
    axis 1, in `values` and in the frame.
    """
    samples = values.swapaxes(0, 1) if transposed else values
    flat = samples.reshape(len(samples), math.prod(samples.shape[1:]))
    if library == "polars":
        import polars as pl

        flat, names = (flat.T, None) if transposed else (flat, names)
        return pl.from_numpy(flat, names, orient="row")
    pd = load_pandas()
    labels = like.axes[transposed] if isinstance(like, pd.DataFrame) else None
    if isinstance(like, Stream) and all(like.axes):
        first, *others = (axes[transposed] for axes in like.axes)
        labels = first.append(others)
    frame = pd.DataFrame(flat, index=labels, columns=names, copy=False)
    return frame.T if transposed else frame


def load_pandas() -> Any:
    """Return pandas, or say how to do without it."""
    try:
        import pandas
    except ImportError as error:
        raise ImportError(
            "transform='pandas' needs pandas, which cannot be imported. Run `pip install pandas`, "
            "or call set_output(transform='polars')."
        ) from error
    return pandas


def _views(frame: Frame) -> list[Array] | None:
    """Return the columns as arrays, if that copies nothing."""
    if frame.shape[1] not in _VIEWED_WIDTHS:
        return None
    views = []
    for column in range(frame.shape[1]):
        # No library promises a view, but two conversions that share memory have made no copy.
        chunks = frame.chunks(column)
        if len(chunks) != 1 or chunks[0].dtype.kind not in "biuf":
            return None
        if not np.may_share_memory(chunks[0], frame.chunks(column)[0]):
            return None
        views += chunks
    return views


def _column_types(frame: Frame) -> list[DType]:
    """Return each column's NumPy type, or the one that all have. Integers with gaps are float64."""
    known = {kind: number_type(kind) for kind in frame.kinds}
    only = next(iter(known.values())) if len(known) == 1 else None
    if only is not None and only.kind == "f":
        return [only]
    dtypes = []
    for column, dtype in enumerate(map(known.get, frame.types)):
        if dtype is None and not frame.holds_numbers(column):
            raise _not_numbers(frame.labels[column], frame.types[column])
        is_exact = dtype is not None and (dtype.kind == "f" or not frame.has_gaps(column))
        dtypes.append(np.dtype(dtype) if is_exact else DOUBLE)
    return dtypes


def _not_numbers(name: Any, kind: Any) -> ValueError:
    if str(kind).lower().startswith(_NESTED):
        return ValueError(
            f"Column {name!r} of X has type {kind}, with several values in a cell. If each "
            f"cell is a sample, pass numpy.stack(X[{name!r}].to_numpy())."
        )
    return ValueError(
        f"Column {name!r} of X has type {kind}, and does not hold real numbers. Leave it "
        "out, or convert it: categories to one column of 0s and 1s each, times to integers."
    )
