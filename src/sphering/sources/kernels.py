"""The inner loops: what one thread makes of its blocks of rows."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sphering.core.operations import combine
from sphering.core.precision import DOUBLE, SINGLE, Array
from sphering.sources.base import Triangle

# Under this sum of squares, float32 products may have underflowed (they do at 2⁻¹²⁶).
FAINT = 2.0**-80


class Block(NamedTuple):
    """Some rows as they are stored, of shape (n, d), their place, and their weights if any."""

    place: slice
    values: Array
    weights: Array | None


def shifted(blocks: Iterable[Block], shift: Array) -> Iterator[tuple[Array, Array]]:
    """Yield √w (x − shift) for each block, and √w, in the type of `shift` and one reused buffer."""
    buffer = ones = np.empty(0, shift.dtype)
    for _, values, weights in blocks:
        if buffer.size < values.size:
            buffer, ones = np.empty(values.size, shift.dtype), np.ones(len(values), shift.dtype)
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


def sums(blocks: Iterable[Block], shift: Array, diagonal: bool, whole_numbers: bool) -> Array:
    """Return Σ w y yᵀ, or its diagonal, above a last row Σ w y, in float64, for y = x − shift."""
    width = len(shift)
    total = np.zeros((2 if diagonal else width + 1, width))
    product = np.empty((1 if diagonal else width, width), shift.dtype)
    squares = product[0] if diagonal else product.reshape(-1)[:: width + 1]
    may_underflow = shift.dtype == SINGLE and not whole_numbers
    for rows, roots in shifted(blocks, shift):
        if diagonal:
            np.einsum("ij,ij->j", rows, rows, out=squares)
        else:
            np.dot(rows.T, rows, out=product)  # NumPy sees the symmetry, and calls syrk.
        if may_underflow and squares.min() < FAINT:
            # The solver judges from these columns' true spreads whether their products matter.
            faint = np.flatnonzero(squares < FAINT)
            exact = rows[:, faint].astype(DOUBLE)
            squares[faint] = 0
            total[0 if diagonal else faint, faint] += np.einsum("ij,ij->j", exact, exact)
        total[:-1] += product
        total[-1] += roots @ rows
    return total


def product(
    blocks: Iterable[Block], shift: Array | None, remainder: Array, axes: Array, back: bool
) -> Array:
    """Return [ZᵀY, ZᵀZ], or ZᵀZ alone, for Y = √w (x − shift − remainder) and Z = Y axesᵀ.

    Both products use a block while it is in the cache. With no `shift`, it is not even copied.
    """
    count, width = axes.shape
    columns, bias = np.ascontiguousarray(axes.T), (axes @ remainder).astype(axes.dtype)
    cross, own, drift = np.zeros((count, width * back)), np.zeros((count, count)), np.zeros(count)
    if shift is None:
        parts = ((block.values, np.ones(len(block.values), axes.dtype)) for block in blocks)
    else:
        parts = (part for part in shifted(blocks, shift))
    for rows, roots in parts:
        scores = rows @ columns
        scores -= roots[:, None] * bias
        own += scores.T @ scores
        if back:
            cross += scores.T @ rows
            drift += roots @ scores
    return np.hstack([cross - np.outer(drift, remainder), own]) if back else own


def triangle(blocks: Iterable[Block], centre: Array, remainder: Array) -> Triangle:
    """Return the R of Y = QR, for Y = √w (x − centre − remainder)."""
    total = Triangle(np.empty((0, len(centre))))
    for rows, roots in shifted(blocks, centre):
        rows -= np.outer(roots, remainder)
        total += Triangle(rows)
    return total
