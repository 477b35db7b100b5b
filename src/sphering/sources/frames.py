"""pandas, Polars and Arrow frames, read through Narwhals a slab of rows at a time."""

import math
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np

from sphering.core.layout import Grain, Layout
from sphering.core.precision import DOUBLE, Array, DType
from sphering.sources.arrays import ArrayRows
from sphering.sources.checks import check_shape
from sphering.sources.rows import ALL, BLOCK_BYTES, SLAB_BYTES, Rows

# Fetching a slab costs some microseconds for each column, however few its rows.
_LEAST_SLAB_ROWS = 256

# With fewer columns, trying one copies too much of the frame; with more, trying all takes too long.
_VIEWED_WIDTHS = range(8, 1025)

_NUMBERS = (Real, Decimal, np.bool_)


class FrameRows(Rows):
    """A frame too large to convert whole. With `transposed`, its columns are the samples."""

    read_cost = 1e-9

    def __init__(self, frame: nw.DataFrame[Any], layout: Layout, transposed: bool) -> None:
        self.frame, self.layout, self.transposed = frame, layout, transposed
        self.n_rows = frame.shape[transposed]
        self.slab = max(_LEAST_SLAB_ROWS, SLAB_BYTES // (layout.width * layout.dtype.itemsize))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        if self.transposed:
            return _values(self.frame[columns, rows], self.layout.dtype).T
        part = self.frame[rows] if columns == ALL else self.frame[rows, columns]
        return _values(part, self.layout.dtype)


class ViewedRows(Rows):
    """A frame whose columns are arrays already. Joining those is twice as fast as asking it to."""

    def __init__(self, columns: list[Array], layout: Layout) -> None:
        self.columns, self.layout, self.n_rows = columns, layout, len(columns[0])
        self.slab = max(1, BLOCK_BYTES // (layout.width * layout.dtype.itemsize))

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        return np.array([each[rows] for each in self.columns[columns]], self.layout.dtype).T


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """Wrap `data` if it is a frame in memory."""
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError:
        names = data.column_names if hasattr(data, "column_names") else data.columns
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has several columns named {repeated[0]!r}. Rename them.") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            "X is a lazy frame. Pass X.collect() or, if that is too large and X is Polars's, "
            "sphering.Batches(X.collect_batches)."
        )
    return frame if isinstance(frame, nw.DataFrame) else None


def frame_rows(frame: nw.DataFrame[Any], transposed: bool) -> Rows:
    """Check a frame's columns, and return it as a source."""
    shape = frame.shape[::-1] if transposed else frame.shape
    check_shape(shape)
    dtypes = _column_types(frame)
    distinct = set(dtypes)
    dtype = np.result_type(*distinct)
    grain = max(map(Grain.of, distinct)) if transposed else Grain.of_columns(dtypes)
    layout = Layout(shape[1:], dtype, grain, _names(frame, transposed))
    if shape[0] * shape[1] * dtype.itemsize > SLAB_BYTES:
        views = None if transposed else _views(frame, dtype)
        return ViewedRows(views, layout) if views else FrameRows(frame, layout, transposed)
    values = _values(frame, dtype)
    return ArrayRows(values.T if transposed else values, layout)


def to_frame(
    values: Array, names: Sequence[str] | None, library: str, like: Any, transposed: bool = False
) -> Any:
    """Return samples as a frame of `library`. If it and `like` are pandas', they keep their labels.

    With `transposed`, the samples lie along axis 1, in `values` and in the frame.
    """
    samples = values.swapaxes(0, 1) if transposed else values
    flat = samples.reshape(len(samples), math.prod(samples.shape[1:]))
    if library != "pandas":
        flat, names = (flat.T, None) if transposed else (flat, names)
        return nw.from_numpy(flat, names, backend=library).to_native()  # type: ignore[arg-type]
    import pandas as pd

    labels = like.axes[transposed] if isinstance(like, pd.DataFrame) else None
    frame = pd.DataFrame(flat, index=labels, columns=names, copy=False)
    return frame.T if transposed else frame


def _views(frame: nw.DataFrame[Any], dtype: DType) -> list[Array] | None:
    """Return the columns as arrays, if that copies nothing and the rows are not one array too."""
    if frame.shape[1] not in _VIEWED_WIDTHS:
        return None
    views = []
    for column in frame.iter_columns():
        if "128" in str(column.dtype):  # NumPy has no such integers.
            return None
        # No library promises a view, but two conversions that share memory have made no copy.
        view = column.to_numpy()
        if view.dtype.kind not in "biuf" or not np.may_share_memory(view, column.to_numpy()):
            return None
        views.append(view)
    return None if np.may_share_memory(_values(frame[:2], dtype), views[0]) else views


def _names(frame: nw.DataFrame[Any], transposed: bool) -> tuple[str, ...] | None:
    """Name the features, unless no label is text: a frame made from an array is only numbered."""
    labels: Any = frame.columns
    if transposed:
        labels = nw.maybe_get_index(frame)
        labels = labels.tolist() if labels is not None and labels.is_unique else ()
    return tuple(map(str, labels)) if any(isinstance(label, str) for label in labels) else None


def _column_types(frame: nw.DataFrame[Any]) -> list[DType]:
    """Return the NumPy type of each column; float64 where missing cells are hidden in integers."""
    native, is_pandas = frame.to_native(), frame.implementation.is_pandas()
    if is_pandas:
        # Narwhals takes 10 µs to translate each column's type.
        plain = native.dtypes.tolist()
        if all(isinstance(each, np.dtype) and each.kind in "biuf" for each in set(plain)):
            return plain
    dtypes = []
    for name, dtype in frame.schema.items():
        if dtype.is_float():
            dtypes.append(np.dtype(str(dtype).lower()))
        elif dtype.is_integer() or dtype == nw.Boolean:
            exact = "128" not in str(dtype) and not frame.get_column(name).null_count()
            dtypes.append(np.dtype(str(dtype).lower().removesuffix("ean")) if exact else DOUBLE)
        elif dtype.is_decimal() or _holds_numbers(frame.get_column(name)):
            dtypes.append(DOUBLE)
        elif dtype.is_nested():
            raise ValueError(
                f"Column {name!r} of X has type {dtype}, with several values in a cell. If each "
                f"cell is a sample, pass numpy.stack(X[{name!r}].to_numpy())."
            )
        else:
            shown = native[name].dtype if is_pandas else dtype
            raise ValueError(
                f"Column {name!r} of X has type {shown}, and does not hold real numbers. Leave it "
                "out, or convert it: categories to one column of 0s and 1s each, times to integers."
            )
    return dtypes


def _holds_numbers(column: nw.Series[Any]) -> bool:
    """Tell whether a column of a type that Narwhals does not know has only numbers and gaps."""
    native = column.to_native()
    dtype = native.type if column.implementation.is_pyarrow() else native.dtype
    if isinstance(dtype, np.dtype) and dtype.kind == "O":
        kinds = set(map(type, native.dropna()))
        return len(native) > 0 and all(issubclass(kind, _NUMBERS) for kind in kinds)
    is_numeric = getattr(dtype, "kind", "O") in "biuf"  # As pandas's sparse types can be.
    is_known = str(dtype).lower().startswith(("null", "decimal"))
    return column.dtype == nw.Unknown and (is_numeric or is_known)


def _values(frame: nw.DataFrame[Any], dtype: DType) -> Array:
    """Convert a frame, with NaN for its missing cells."""
    native = frame.to_native()
    if frame.implementation.is_pandas():
        try:
            # Asked this way pandas gives a view where it can, and avoids Python objects.
            return native.to_numpy(dtype, **({"na_value": np.nan} if dtype.kind == "f" else {}))
        except TypeError:  # It converts a column of objects before it replaces their pandas.NA.
            return native.to_numpy(object, na_value=np.nan).astype(dtype)
    if frame.implementation.is_pyarrow():
        return np.array([_arrow_values(column) for column in native.columns], dtype).T
    common = getattr(nw, dtype.name.title().replace("Ui", "UI").replace("Bool", "Boolean"))
    if any(each != common for each in frame.schema.values()):
        frame = frame.select(nw.all().cast(common))
    return frame.to_numpy()


def _arrow_values(column: Any) -> Array:
    """Convert a column. Arrow's default cast, which Narwhals uses, refuses integers past 2⁵³."""
    if column.null_count or str(column.type).startswith("decimal"):
        column = column.cast("float64", safe=False)
    return column.to_numpy()
