"""The inner loops: what one thread makes of its blocks of rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sphering.core.operations import combine
from sphering.core.precision import DOUBLE, SINGLE, Array, DType
from sphering.sources.base import Triangle

# Under this sum of squares, float32 products may have underflowed (they do at 2⁻¹²⁶).
FAINT = 2.0**-80

# `matmul` holds Python's lock unless its result has more cells than this.
_LOCKED_CELLS = 500

# Up to this many multiplications, OpenBLAS reads a product's operands in place where it has
# AVX-512. Copying them takes as long as a product with 16 vectors does.
SMALL_PRODUCT = 900_000
_PANEL = 64

# A term that recurs is rounded the same way each time, so its errors add up where others cancel.
# Columns with this share of repeated values cost up to this many times the usual error; tables
# that are narrow, or mostly columns of a few values, cost up to thirty times, as measured.
_SOME_REPEATS, _MOST_REPEATS = 0.25, 0.9
_REPEAT_BIAS = 4
_NARROW = 128

# For the same reason, the float32 column sums of wider rows are taken this many rows at a time.
_SUMMED_ROWS = 512


class Block(NamedTuple):
    """Some rows as they are stored, of shape (n, d), their place, and their weights if any."""

    place: slice
    values: Array
    weights: Array | None


def shifted(blocks: Iterable[Block], shift: Array) -> Iterator[tuple[Array, Array]]:
    """Yield √w (x − shift) for each block, and √w, in the type of `shift`. Neither may be changed.

    A block that needs nothing done is passed on as it is; the others share one buffer.
    """
    buffer = ones = np.empty(0, shift.dtype)
    idle = not shift.any()
    for _, values, weights in blocks:
        if len(ones) < len(values):
            buffer, ones = np.empty(values.size, shift.dtype), np.ones(len(values), shift.dtype)
        if idle and weights is None and values.dtype == shift.dtype and _suits_blas(values):
            yield values, ones[: len(values)]
            continue
        # The buffer takes the block's order, so that both are walked in the order of memory.
        by_column = abs(values.strides[0]) < abs(values.strides[1])
        rows = buffer[: values.size].reshape(values.shape, order="F" if by_column else "C")
        combine(np.subtract, values, shift, rows)
        if weights is None:
            yield rows, ones[: len(rows)]
        else:
            roots = np.sqrt(weights).astype(shift.dtype, copy=False)
            rows *= roots[:, None]
            yield rows, roots


def _suits_blas(values: Array) -> bool:
    """Tell whether `_times` can read a block in place."""
    gapped = min(values.strides) == values.itemsize and values.shape[1] ** 2 > _LOCKED_CELLS
    return values.flags.aligned and (values.flags.forc or gapped)


def _times(left: Array, right: Array, out: Array | None = None) -> Array:
    """Multiply. `dot` always lets other threads run, but copies a block that has gaps."""
    whole = left.flags.forc and right.flags.forc
    return np.dot(left, right, out=out) if whole else np.matmul(left, right, out=out)


def _back(scores: Array, rows: Array) -> Array:
    """Return `scores @ rows`; for a few float32 scores, as a stack of small products."""
    (count, length), width = scores.shape, rows.shape[1]
    is_small = scores.size * _PANEL <= SMALL_PRODUCT < scores.size * width
    if not (is_small and rows.dtype == SINGLE and rows.flags.c_contiguous):
        return _times(scores, rows)
    images, whole = np.empty((count, width), SINGLE), width - width % _PANEL
    panels = rows[:, :whole].reshape(length, -1, _PANEL).swapaxes(0, 1)
    np.matmul(scores, panels, out=images[:, :whole].reshape(count, -1, _PANEL).swapaxes(0, 1))
    images[:, whole:] = scores @ rows[:, whole:]
    return images


def near_mean(sample: Array, dtype: DType, reach: float) -> Array:
    """Estimate the mean, exactly for a constant column; zeros if it is within `reach` spreads."""
    first = sample[0].astype(DOUBLE)
    moved = np.subtract(sample, first, dtype=DOUBLE)
    offset = moved.sum(axis=0) / len(moved)
    variances = np.einsum("ij,ij->j", moved, moved) / len(moved) - offset**2
    mean = first + offset
    if (np.abs(mean) <= reach * np.sqrt(variances / 2)).all() and variances.max() < np.inf:
        return np.zeros(len(mean), dtype)
    return mean.astype(dtype)


def rounding_bias(sample: Array) -> float:
    """Return how many times coarser than usual the float32 products of rows like these are.

    It is infinite if they are not to be trusted, as those of one-hot columns are not.
    """
    ordered = np.array(sample.T, SINGLE, order="C")
    ordered.sort()
    repeats = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1) / len(sample)
    repeats[ordered[:, 0] == ordered[:, -1]] = 0  # Centred, such a column's terms are zeros.
    if repeats.max() < _SOME_REPEATS:
        return 1
    few_valued = 2 * np.count_nonzero(repeats > _MOST_REPEATS) > len(repeats)
    return np.inf if few_valued or len(repeats) <= _NARROW else _REPEAT_BIAS


def sums(blocks: Iterable[Block], shift: Array, diagonal: bool, whole_numbers: bool) -> Array:
    """Return Σ w y yᵀ, or its diagonal, above a last row Σ w y, in float64, for y = x − shift."""
    width = len(shift)
    total = np.zeros((2 if diagonal else width + 1, width))
    product = np.empty((1 if diagonal else width, width), shift.dtype)
    squares = product[0] if diagonal else product.reshape(-1)[:: width + 1]
    is_coarse = shift.dtype == SINGLE and not whole_numbers
    for rows, roots in shifted(blocks, shift):
        if diagonal:
            np.einsum("ij,ij->j", rows, rows, out=squares)
        else:
            _times(rows.T, rows, product)  # NumPy sees the symmetry, and calls syrk.
        if is_coarse and squares.min() < FAINT:
            # The solver judges from these columns' true spreads whether their products matter.
            faint = np.flatnonzero(squares < FAINT)
            exact = rows[:, faint].astype(DOUBLE)
            squares[faint] = 0
            total[0 if diagonal else faint, faint] += np.einsum("ij,ij->j", exact, exact)
        total[:-1] += product
        step = _SUMMED_ROWS if is_coarse and width > _NARROW else len(rows)
        for start in range(0, len(rows), step):
            total[-1] += _times(roots[start : start + step], rows[start : start + step])
    return total


def product(
    blocks: Iterable[Block], shift: Array | None, remainder: Array, axes: Array, back: bool
) -> Array:
    """Return [ZᵀY, ZᵀZ], or ZᵀZ alone, for Y = √w (x − shift − remainder) and Z = Y axesᵀ.

    Both products use a block while it is in the cache. With no `shift`, it is not even copied.
    """
    count, width = axes.shape
    bias = (axes @ remainder).astype(axes.dtype)
    cross, own, drift = np.zeros((count, width * back)), np.zeros((count, count)), np.zeros(count)
    for rows, roots in shifted(blocks, np.zeros(width, axes.dtype) if shift is None else shift):
        # OpenBLAS is a quarter quicker one way round in float32, and the other way in float64.
        scores = _times(rows, axes.T).T if axes.dtype == SINGLE else _times(axes, rows.T)
        scores -= bias[:, None] * roots
        own += scores @ scores.T
        if back:
            cross += _back(scores, rows)
            drift += scores @ roots
    return np.hstack([cross - np.outer(drift, remainder), own]) if back else own


def triangle(blocks: Iterable[Block], centre: Array, remainder: Array) -> Triangle:
    """Return the R of Y = QR, for Y = √w (x − centre − remainder)."""
    total = Triangle(np.empty((0, len(centre))))
    for rows, roots in shifted(blocks, centre):
        total += Triangle(rows - np.outer(roots, remainder))
    return total
