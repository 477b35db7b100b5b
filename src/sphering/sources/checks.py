"""Refusals that every engine shares."""

import math
from typing import Any

import numpy as np

from sphering.core.layout import Layout
from sphering.core.precision import Array
from sphering.errors import DATA, Argument, InputError, Phrase


def check_finite(block: Array, layout: Layout, first_row: int, *, allow_nan: bool = False) -> None:
    """Refuse the first cell of `block` that is infinite or, unless that is allowed, NaN."""
    bad = np.isinf(block) if allow_nan else ~np.isfinite(block)
    if not bad.any():
        return
    row, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
    value, place = block[row, column], f"row {first_row + row}, {layout.label(column)}"
    if np.isnan(value):
        raise InputError(
            Phrase("{} contains NaN (a missing value) at {}", DATA, place),
            "fill the cell",
            Phrase("fit with {} to use complete rows only", Argument("missing", "drop")),
            Phrase("with {} to estimate it", Argument("missing", "impute")),
        )
    problem = Phrase("{} contains infinity ({}) at {}", DATA, str(value), place)
    raise InputError(problem, "drop that row or correct the cell")


def check_out(out: Any, shape: tuple[int, ...]) -> None:
    """Refuse an `out` that cannot take results of `shape`, either as they are or flattened."""
    if tuple(out.shape) not in (shape, (shape[0], math.prod(shape[1:]))):
        raise ValueError(f"out has shape {tuple(out.shape)}. Pass an array of shape {shape}.")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only. Pass a writable array; open a memory map with 'r+'.")
