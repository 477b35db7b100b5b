"""Read Parquet and Arrow files, whose columns have types."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from sphering.core.precision import DType
from sphering.files.tables import limits
from sphering.files.tables.cells import CellBlock, CellGrid, Hints
from sphering.files.tables.errors import TableError, damaged
from sphering.files.tables.options import ReadOptions

_NARROW: dict[object, DType] = {pl.Float16: np.dtype("f2"), pl.Float32: np.dtype("f4")}

_PERIODS = {"Y": ("y", "%Y"), "M": ("mo", "%Y-%m"), "Q": ("q", "%YQ%q"), "D": ("d", "%F")}
_PERIODS |= {"h": ("h", "%F %R"), "min": ("m", "%F %R"), "s": ("s", "%F %T")}
"""For each frequency of pandas, the step in Polars' words and the format."""

_FEWEST_ROWS = 1024
"""In a block. Each block costs some time for every column."""

_BLOCKS_DECODED = 4
"""At once. A slice decodes the whole of each group of rows that it touches, so it is made long.

Polars' own `collect_batches` decodes each group once, but reads over a gigabyte ahead.
"""


def columnar_grid(path: Path, form: str, options: ReadOptions) -> CellGrid:
    """The table in a file of `form` "Parquet" or "Arrow"."""
    with damaged(form, OSError):
        source = _scan(path.resolve(), form)
        with damaged(form, ValueError, LookupError, TypeError):
            stated = _pandas_labels(path.resolve(), form)
            for name, dtype in source.collect_schema().items():
                if isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period":
                    stated[name] = "periods"
                    source = source.with_columns(_periods(name, dtype))
        source = _expand_vectors(source, ",".join(options.labels).split(","))
        schema = source.collect_schema()
        limits.check_columns(len(schema))
        height = source.select(pl.len()).collect().item()
    if not schema:
        raise TableError("The table has no columns.")
    step = max(_FEWEST_ROWS, limits.BLOCK_BYTES // 4 // len(schema))

    def blocks(hints: Callable[[], Hints]) -> Iterator[CellBlock]:
        with damaged(form, OSError):
            for index, stored in enumerate(_blocks(source, height, step)):
                frame, point = pl.DataFrame(list(map(_number_or_text, stored))), hints().point
                cells = CellBlock.from_frame(frame, index * step + 1 + np.arange(len(frame)), point)
                yield replace(cells, originals={j: c for j, c in enumerate(stored) if not point[j]})

    return CellGrid(
        form=lambda: form,
        width=len(schema),
        header=schema.names(),
        blocks=blocks,
        height=height,
        typed=True,
        labels={j: stated[name] for j, name in enumerate(schema) if name in stated},
        narrow={
            j: _NARROW[t] for j, t in enumerate(schema.dtypes()) if t.is_float() and t in _NARROW
        },
    )


def _blocks(source: pl.LazyFrame, height: int, step: int) -> Iterator[pl.DataFrame]:
    span = _BLOCKS_DECODED * step
    for start in range(0, height, span):
        stored = source.slice(start, span).collect()
        if len(stored) != min(span, height - start):
            raise OSError(f"it does not have the {height:,} rows that it claims")
        yield from stored.iter_slices(step)
        del stored


def _scan(path: Path, form: str) -> pl.LazyFrame:
    if form == "Parquet":
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)
    with path.open("rb") as file:
        if file.read(6) == b"ARROW1":
            return pl.scan_ipc(path, glob=False, hive_partitioning=False)
    # Arrow's stream form has no index to seek by.
    with path.open("rb") as file:
        return pl.read_ipc_stream(file).lazy()


def _pandas_labels(path: Path, form: str) -> dict[str, str]:
    """The columns that pandas has marked as its index or as categories, each with the reason."""
    if form == "Parquet":
        text = pl.read_parquet_metadata(path).get("pandas", "")
    else:
        # Polars does not give an Arrow file's metadata, which is plain text in its first message.
        with path.open("rb") as file:
            text = file.read(limits.BLOCK_BYTES).decode("latin-1")
    if (start := text.find('{"index_columns": [')) < 0:
        return {}
    stated, _ = json.JSONDecoder().raw_decode(text, start)
    categories = [c["field_name"] for c in stated["columns"] if c["pandas_type"] == "categorical"]
    # A range of numbers is described there, and has no column.
    index = [name for name in stated["index_columns"] if isinstance(name, str)]
    return dict.fromkeys(categories, "categories") | dict.fromkeys(index, "index")


def _periods(name: str, dtype: pl.Extension) -> pl.Expr:
    """Periods as pandas prints them. They are stored as counts from 1970, which weeks remain."""
    counts = pl.selectors.by_name(name).as_expr().ext.storage()
    frequency = json.loads(dtype.ext_metadata() or "")["freq"].lstrip("0123456789").split("-")[0]
    if frequency not in _PERIODS:
        return counts
    step, form = _PERIODS[frequency]
    return (
        pl.datetime(1970, 1, 1)
        .dt.offset_by(counts.cast(pl.String) + step)
        .dt.to_string(form)
        .alias(name)
    )


def _expand_vectors(source: pl.LazyFrame, labels: list[str]) -> pl.LazyFrame:
    """Give each entry of a column of vectors, such as embeddings, a column of its own."""
    for name, dtype in source.collect_schema().items():
        vectors = pl.selectors.by_name(name).as_expr()
        if isinstance(dtype, pl.Extension) and dtype.ext_name() == "arrow.fixed_shape_tensor":
            vectors, dtype = vectors.ext.storage(), cast(pl.DataType, dtype.ext_storage())
        if (
            isinstance(dtype, pl.List | pl.Array)
            and dtype.inner.is_numeric()
            and name not in labels
        ):
            vectors = vectors.cast(pl.List(dtype.inner))
            # An empty vector is a missing one.
            lengths = source.select(
                vectors.list.len().replace(0, None).drop_nulls().unique()
            ).collect()
            if len(lengths) == 1:
                limits.check_columns(lengths.item())
                fields = [f"{name}_{i + 1}" for i in range(lengths.item())]
                source = source.with_columns(vectors.list.to_struct(fields)).unnest(name)
    return source


def _number_or_text(column: pl.Series) -> pl.Series:
    """`column` as floats or strings. Dates, flags and the like become text that is no number."""
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Float64)
        is_long = column.dtype.is_integer() and (numbers.abs() >= 1e15).any()
        return column.cast(pl.String) if is_long else numbers
    if column.dtype == pl.String:
        return column
    return column.is_null().replace_strict({True: None, False: "label"}, return_dtype=pl.String)
