"""What differs between the frames of pandas, Polars and Arrow.

Each library is asked directly, and for all its columns at once. A common wrapper spends 2 µs on
each column at each call, which is many times what a small or a wide frame takes to transform.
"""

from abc import ABC, abstractmethod
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from sphering.containers.checks import is_from
from sphering.core.precision import DOUBLE, Array, DType

_NUMBERS = (Real, Decimal, np.bool_)

# The types of Polars and Arrow by name, where that is not NumPy's name. NumPy has no wider numbers.
_RENAMED = {"boolean": "bool", "halffloat": "float16", "float": "float32", "double": "float64"}
_WIDE = ("int128", "uint128", "decimal", "null")


class Frame(ABC):
    """A frame in memory, its columns' `labels` and `types`, and the distinct types, `kinds`."""

    may_repeat_labels = True

    def __init__(self, native: Any, labels: list[Any], types: list[Any]) -> None:
        self.native, self.labels, self.types = native, labels, types
        self.shape: tuple[int, int] = native.shape
        self.kinds = set(types)

    @abstractmethod
    def cells(self, rows: slice, columns: slice, dtype: DType) -> Array:
        """Convert a rectangle, with NaN for its missing cells."""

    @abstractmethod
    def chunks(self, column: int) -> list[Array]:
        """Return a column as arrays, end to end: on its own memory, wherever that can be."""

    @abstractmethod
    def has_nulls(self, column: int) -> bool:
        """Tell whether a column of integers has missing cells."""

    def holds_numbers(self, column: int) -> bool:
        """Tell whether a column whose type is not a number's has only numbers and nulls."""
        return False

    def is_array(self, dtype: DType) -> bool:
        """Tell whether all the cells are sure to come without a copy."""
        return False

    def row_labels(self) -> list[Any]:
        """Return the index, if there is one that tells the rows apart."""
        return []


class _Pandas(Frame):
    def __init__(self, native: Any) -> None:
        super().__init__(native, native.columns.tolist(), native.dtypes.tolist())

    def cells(self, rows: slice, columns: slice, dtype: DType) -> Array:
        part = self.native if rows == slice(None) else self.native.iloc[rows]
        part = part if columns == slice(None) else part.iloc[:, columns]
        try:
            # Asked this way pandas gives a view where it can, and avoids Python objects.
            return part.to_numpy(dtype, **({"na_value": np.nan} if dtype.kind == "f" else {}))
        except TypeError:  # It converts a column of objects before it replaces their pandas.NA.
            return part.to_numpy(object, na_value=np.nan).astype(dtype)

    def chunks(self, column: int) -> list[Array]:
        return [self.native.iloc[:, column].to_numpy()]

    def has_nulls(self, column: int) -> bool:
        return not isinstance(self.types[column], np.dtype) and self.native.iloc[:, column].hasnans

    def holds_numbers(self, column: int) -> bool:
        if str(self.types[column]) != "object" or not self.shape[0]:
            return False
        kinds = set(map(type, self.native.iloc[:, column].dropna()))
        return all(issubclass(kind, _NUMBERS) for kind in kinds)

    def is_array(self, dtype: DType) -> bool:
        def is_view(part: Any) -> bool:
            # Two conversions that share memory have made no copy.
            return np.may_share_memory(part.to_numpy(dtype), part.to_numpy(dtype))

        if self.kinds != {dtype}:
            return False
        # Most frames that are in pieces show it in a few columns, and each piece takes time.
        return is_view(self.native.iloc[:, :2].iloc[:1]) and is_view(self.native.iloc[:1])

    def row_labels(self) -> list[Any]:
        return self.native.index.tolist() if self.native.index.is_unique else []


class _Polars(Frame):
    may_repeat_labels = False

    def __init__(self, native: Any) -> None:
        # A type's class tells as much about numbers, and is quicker to compare.
        super().__init__(native, native.columns, list(map(type, native.dtypes)))

    def cells(self, rows: slice, columns: slice, dtype: DType) -> Array:
        part = self.native if rows == slice(None) else self.native[rows]
        part = part if columns == slice(None) else part[:, columns]
        if {str(kind).lower() for kind in self.kinds} != {dtype.name}:
            import polars as pl

            part = part.cast(pl.Series(np.empty(0, dtype)).dtype)
        return part.to_numpy()

    def chunks(self, column: int) -> list[Array]:
        if str(self.types[column]).lower().startswith(_WIDE):
            return []
        return [chunk.to_numpy() for chunk in self.native.to_series(column).get_chunks()]

    def has_nulls(self, column: int) -> bool:
        return bool(self.native.to_series(column).null_count())


class _Arrow(Frame):
    """A table or a record batch."""

    def __init__(self, native: Any) -> None:
        import pyarrow as pa

        schema = native.schema
        table = native if isinstance(native, pa.Table) else pa.Table.from_batches([native])
        super().__init__(table, schema.names, schema.types)
        self._has_decimals = any(map(pa.types.is_decimal, self.kinds))

    def cells(self, rows: slice, columns: slice, dtype: DType) -> Array:
        parts = (self.native if rows == slice(None) else self.native[rows]).columns[columns]
        if self._has_decimals:  # NumPy would get them as Python objects.
            parts = [part.cast("float64", safe=False) for part in parts]
        return np.array([part.to_numpy() for part in parts], dtype).T

    def chunks(self, column: int) -> list[Array]:
        return [chunk.to_numpy(zero_copy_only=False) for chunk in self.native[column].chunks]

    def has_nulls(self, column: int) -> bool:
        return bool(self.native[column].null_count)


def is_frame(data: Any) -> bool:
    """Tell whether `data` is a frame, in memory or lazy."""
    is_pandas = hasattr(type(data), "iloc") and getattr(data, "ndim", None) == 2
    is_polars = is_from(data, "polars", "DataFrame", "LazyFrame")
    return is_pandas or is_polars or is_from(data, "pyarrow", "Table", "RecordBatch")


def as_frame(data: Any) -> Frame | None:
    """Wrap `data` if it is a frame in memory."""
    if hasattr(type(data), "iloc") and getattr(data, "ndim", None) == 2:
        return _Pandas(data)
    if is_from(data, "polars", "DataFrame"):
        return _Polars(data)
    if is_from(data, "pyarrow", "Table", "RecordBatch"):
        return _Arrow(data)
    if is_from(data, "polars", "LazyFrame"):
        raise TypeError(
            "X is a lazy frame. Pass X.collect() or, if that is too large, "
            "sphering.Batches(X.collect_batches)."
        )
    return None


def number_type(kind: Any) -> DType | None:
    """Return NumPy's counterpart of a column's type; None unless that is a real number."""
    if getattr(kind, "kind", "O") in "biuf":  # NumPy's own, or pandas's nullable or sparse one.
        return np.dtype(getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)))
    name = str(kind).lower()
    if name.startswith(_WIDE):
        return DOUBLE
    name = _RENAMED.get(name, name)
    return np.dtype(name) if name.rstrip("0123456789") in ("bool", "int", "uint", "float") else None
