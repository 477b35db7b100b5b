"""The solver for many small covariances: decompose them as one batch, and say which are in doubt.

It accepts a block by the covariance solver's test: each variance must be surely right or surely
null. The few others are decomposed from a factor, one at a time.
"""

from typing import NamedTuple

import numpy as np

from sphering.core.factor import SIMILAR_UNITS, from_factor
from sphering.core.linalg import eigen, upper_triangle
from sphering.core.precision import Array, blur
from sphering.core.spectrum import Spectrum, assemble, fix_signs
from sphering.core.units import Units
from sphering.solvers.covariance import NULL_MARGIN


class Spectra(NamedTuple):
    """The fields of `Spectrum` for g blocks, of shapes (g, b), (g, b, b) and (g, b)."""

    variances: Array
    axes: Array
    stand_ins: Array

    @classmethod
    def of(cls, spectrum: Spectrum) -> "Spectra":
        """Make a stack of one."""
        return cls(spectrum.variances[None], spectrum.axes[None], spectrum.stand_ins[None])


def decompose(
    matrices: Array, units: Units, columns: Array, most_rank: int, roundoff: float
) -> tuple[Spectra, Array]:
    """Return the spectra of (g, b, b) covariances of these (g, b) `columns`, and which are right.

    `most_rank` is how many dimensions the rows can span.
    """
    live, noise, tolerance = units.live[columns], units.noise[columns], units.layout.grain.tolerance
    column_variances = np.ones(columns.shape) if units.standardised else units.spread[columns] ** 2
    own, place = column_variances * live, np.arange(columns.shape[1])
    largest = np.where(live.any(axis=1), own.max(axis=1), 1)[:, None]
    if not live.all():
        # Distinct negative variances put the constant columns last, each on an axis of its own.
        matrices = matrices * (live[:, :, None] & live[:, None, :])
        matrices[:, place, place] -= ~live * largest * (1 + place / len(place))
    values, vectors = np.linalg.eigh(matrices)
    values, axes = values[:, ::-1], np.ascontiguousarray(vectors.mT[:, ::-1])
    varying = place < live.sum(axis=1, keepdims=True)
    if not live.all():
        axes = np.where(varying[:, :, None], axes * live[:, None, :], np.rint(axes))

    errors = blur(roundoff, loads(axes, own), np.maximum(values[:, :1], 2 * largest))
    loudest = noise.max(axis=1, keepdims=True, where=live, initial=0)
    quietest = noise.min(axis=1, keepdims=True, where=live, initial=np.inf)
    null = ~varying | (place >= most_rank) | (values + errors < quietest**2)
    settled = (null | (values > np.maximum(errors / tolerance, loudest**2))).all(axis=1)
    # Null axes that mix columns are only as accurate as the largest of those allows.
    mixed = null & varying
    similar = (~live | (own * SIMILAR_UNITS**2 >= largest)).all(axis=1)
    settled &= similar | ~mixed.any(axis=1)

    if not units.standardised:
        _align(axes, mixed & settled[:, None], column_variances)
    fix_signs(axes.reshape(-1, len(place)), tolerance)
    stand_ins = np.where(null, loads(axes, column_variances), values)
    return Spectra(np.where(null, 0, values), axes, stand_ins), settled


def loads(axes: Array, column_variances: Array) -> Array:
    """Return Σⱼ uⱼ² Dⱼ for each axis u of each block."""
    return ((axes * axes) @ column_variances[:, :, None])[:, :, 0]


def _align(axes: Array, null: Array, column_variances: Array) -> None:
    """Turn each block's run of `null` axes into eigenvectors of P D P; equal runs at once."""
    runs = np.column_stack([null.argmax(axis=1), null.sum(axis=1)])
    for first, count in np.unique(runs[runs[:, 1] > 1], axis=0):
        blocks = (runs == (first, count)).all(axis=1)
        rows = axes[blocks, first : first + count]
        turn = np.linalg.eigh((rows * column_variances[blocks, None]) @ rows.mT)[1]
        axes[blocks, first : first + count] = turn.mT[:, ::-1] @ rows


def part_of(units: Units, columns: Array) -> Units:
    """Return the units of some columns. A constant one keeps the spread that it had among all."""
    names = ("centre", "remainder", "spread", "live", "noise")
    layout = units.layout._replace(shape=columns.shape, names=None)
    return units._replace(**{name: getattr(units, name)[columns] for name in names}, layout=layout)


def of_factor(factor: Array, units: Units) -> Spectrum:
    """Return the spectrum of FᵀF, with all its axes, for an F that is not wide."""
    width = len(units.live)
    if not units.live.any():
        return assemble(np.empty(0), np.empty((0, 0)), units, count=width)
    square = upper_triangle(factor[:, units.live])
    return from_factor(square, units, units.layout.grain.tolerance, width)


def one_pass_factor(matrix: Array, units: Units, roundoff: float) -> Array:
    """Return F with FᵀF = `matrix`, less what one pass cannot tell from zero."""
    sizes = np.sqrt(units.column_variances)
    values, axes = eigen(matrix / sizes / sizes[:, None] * np.outer(units.live, units.live))
    clear = values > NULL_MARGIN * blur(roundoff, 1, values[0])
    return np.sqrt(np.where(clear, values, 0))[:, None] * axes * sizes
