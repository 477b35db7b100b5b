"""Refusals that every kind of input shares."""

from typing import Any

import numpy as np

from sphering.core.layout import Layout
from sphering.core.precision import DOUBLE, Array, DType


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse data, with its samples first, that has fewer than two axes or no columns."""
    if len(shape) < 2:
        raise ValueError(
            f"X has shape {shape}, and needs an axis for samples and one for features. Reshape "
            "your data with X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if it is "
            "one sample."
        )
    if 0 in shape[1:]:
        raise ValueError(
            f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required. "
            "Pass at least one column."
        )


def check_type(dtype: DType) -> None:
    """Refuse values that are not real numbers."""
    if dtype.kind in "biuf":
        return
    if dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: X has type {dtype}. Pass its parts side by side, "
            "numpy.hstack([X.real, X.imag])."
        )
    if dtype.names:
        raise ValueError("X is a record array. Pass pandas.DataFrame(X), which keeps its names.")
    what, fix = ("times", "int64") if dtype.kind in "mM" else ("text", "float")
    raise ValueError(
        f"X holds {what} (type {dtype}), not numbers. Leave out the columns that are labels, and "
        f"convert the others with X.astype({fix!r})."
    )


def check_finite(block: Array, layout: Layout, first_row: int) -> None:
    """Refuse the first cell of `block` that is NaN or infinite."""
    bad = ~np.isfinite(block)
    if bad.any():
        row, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
        raise cell_error(block[row, column], first_row + row, layout.label(column))


def cell_error(value: float, row: int, column: str) -> ValueError:
    """Describe a cell that is not finite."""
    if np.isnan(value):
        return ValueError(
            f"X contains NaN (a missing value) at row {row}, {column}. Drop that row or fill the "
            "cell."
        )
    return ValueError(
        f"X contains infinity ({value}) at row {row}, {column}. Drop that row or correct the cell."
    )


def no_rows(layout: Layout) -> ValueError:
    """Describe data that is empty."""
    return ValueError(
        f"X has 0 sample(s) (shape={(0, *layout.shape)}) while a minimum of 1 is required. "
        "Check the step that selects its rows."
    )


def checked_weights(sample_weight: Any, n_rows: int | None) -> Array | None:
    """Return one finite weight, not negative, for each row; None for none."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=DOUBLE)
    if weights.ndim == 0 and n_rows is not None:
        weights = np.broadcast_to(weights, n_rows)
    if weights.ndim != 1 or n_rows not in (None, len(weights)):
        rows = "rows" if n_rows is None else f"{n_rows} rows"
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Pass one weight for each of X's {rows}."
        )
    bad = ~((weights >= 0) & (weights < np.inf))
    if bad.any():
        raise ValueError(
            f"sample_weight is {weights[bad.argmax()]} at row {bad.argmax()}. A weight counts "
            "copies of its row, so pass finite ones that are not negative."
        )
    return weights


def check_out(out: Any, shape: tuple[int, ...]) -> None:
    """Refuse an `out` that cannot take results of `shape`, either as they are or flattened."""
    if tuple(out.shape) not in (shape, (shape[0], int(np.prod(shape[1:])))):
        raise ValueError(f"out has shape {tuple(out.shape)}. Pass an array of shape {shape}.")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only. Pass a writable array; open a memory map with 'r+'.")
