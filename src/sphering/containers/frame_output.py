"""Results as a pandas or a Polars frame."""

import math
from collections.abc import Sequence
from typing import Any

from sphering.core.precision import Array


def to_frame(
    values: Array, names: Sequence[str] | None, library: str, index: Any, transposed: bool = False
) -> Any:
    """Return samples as a frame of `library`. One of pandas gets the `index`, if there is one.

    With `transposed`, the samples lie along axis 1, in `values` and in the frame.
    """
    samples = values.swapaxes(0, 1) if transposed else values
    flat = samples.reshape(len(samples), math.prod(samples.shape[1:]))
    if library == "polars":
        import polars as pl

        flat, names = (flat.T, None) if transposed else (flat, names)
        return pl.from_numpy(flat, names, orient="row")
    frame = load_pandas().DataFrame(flat, index=index, columns=names, copy=False)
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
