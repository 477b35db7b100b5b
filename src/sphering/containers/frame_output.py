"""Results as a pandas or a Polars frame."""

import datetime as dt
import math
from decimal import Decimal
from typing import Any

from sphering.core.labels import Labels, TypedLabel
from sphering.core.precision import Array


def frame_columns(names: Labels | None, level_names: Labels, library: str) -> Any:
    """Return labels as `library` takes them. Polars has only text."""
    if names is None:
        return None
    if library == "polars":
        return list(map(str, names))
    pandas = load_pandas()
    labels, levels = (list(map(_original, each)) for each in (names, level_names or (None,)))
    if len(levels) > 1:
        return pandas.MultiIndex.from_tuples(labels, names=levels)
    return pandas.Index(labels, name=levels[0], tupleize_cols=False)


def to_frame(
    values: Array, columns: Any, library: str, index: Any, transposed: bool = False
) -> Any:
    """Return samples as a frame of `library`. One of pandas gets the `index`, if there is one.

    With `transposed`, the samples lie along axis 1, in `values` and in the frame.
    """
    samples = values.swapaxes(0, 1) if transposed else values
    flat = samples.reshape(len(samples), math.prod(samples.shape[1:]))
    # Narwhals' `from_numpy` takes no index and only text labels, and pandas would copy the values.
    if library == "polars":
        import polars as pl

        flat, columns = (flat.T, None) if transposed else (flat, columns)
        return pl.from_numpy(flat, columns, orient="row")
    frame = load_pandas().DataFrame(flat, index=index, columns=columns, copy=False)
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


def _original(label: Any) -> Any:
    """Return the label that a plain one stands for; its text, if it was of a class of its own."""
    if isinstance(label, tuple):
        return tuple(map(_original, label))
    if not isinstance(label, TypedLabel):
        return label
    pandas = load_pandas()
    match label.kind, *_original(label.parts):
        case "datetime", text, zone:
            return pandas.Timestamp(text).tz_convert(zone) if zone else pandas.Timestamp(text)
        case "timedelta", microseconds, nanoseconds:
            return pandas.Timedelta(1000 * microseconds + nanoseconds, "ns")
        case "period", ordinal, frequency:
            return pandas.Period(ordinal=ordinal, freq=frequency)
        case "interval", left, right, closed:
            return pandas.Interval(left, right, closed)
        case kind, text if kind in _PARSERS:
            return _PARSERS[kind](text)
    return label.text


_PARSERS: dict[str, Any] = {
    "bytes": bytes.fromhex,
    "date": dt.date.fromisoformat,
    "decimal": Decimal,
    "float": float,
    "time": dt.time.fromisoformat,
}
