"""The variances and axes that a solver found, with their order, signs and rank fixed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sphering.core import threads
from sphering.core.linalg import extend_basis, graded_svd, upper_triangle
from sphering.core.precision import SINGLE_TOLERANCE, Array
from sphering.core.units import Units

_BLOCK_CELLS = 2**17

# Fixing the signs of fewer entries than this does not pay for a thread.
_THREAD_CELLS = 2**21

# Float32 products move an axis's entries by up to this share of the largest, divided by the
# relative gap to the nearest variance. Measured: mirrored data showed up to 4.6e-6.
_SINGLE_TURN = 6e-6


class Spectrum(NamedTuple):
    """The leading m eigenpairs of the covariance of the columns as `units` describes them.

    Attributes
    ----------
    variances : ndarray of shape (m,)
        Descending. Those of null directions are zero.
    axes : ndarray of shape (m, d)
        Orthonormal rows, each with its largest entry positive.
    stand_ins : ndarray of shape (m,)
        What whitening divides by: the variance or, for a null axis u, uᵀ D u.
    residual : float
        The variance outside these axes.
    rank : int
        How many of these variances are not zero.
    dropped : ndarray or None
        The variances that make up the residual, if the solver found them all.
    """

    variances: Array
    axes: Array
    stand_ins: Array
    residual: float
    rank: int
    units: Units
    dropped: Array | None = None

    @property
    def total(self) -> float:
        """The variance in all directions."""
        return float(self.variances.sum()) + self.residual

    @property
    def ratios(self) -> Array:
        """Each axis's share of the total variance; zeros if there is none."""
        return self.variances / (self.total or 1)

    @property
    def noise_variance(self) -> float:
        """The residual, spread evenly over the directions outside the axes."""
        return self.residual / max(1, self.axes.shape[1] - len(self.axes))

    @property
    def all_variances(self) -> Array | None:
        """All d variances, kept or dropped; None if the dropped ones are known only as a sum."""
        if self.residual and self.dropped is None:
            return None
        dropped = self.dropped if self.residual and self.dropped is not None else np.empty(0)
        found = np.concatenate([self.variances, dropped[dropped > 0]])
        return np.concatenate([found, np.zeros(self.axes.shape[1] - len(found))])

    def leading(self, count: int) -> "Spectrum":
        """Keep the first `count` axes."""
        if count == len(self.variances):
            return self
        every = self.all_variances
        return Spectrum(
            self.variances[:count],
            self.axes[:count].copy(),  # A view would keep all the others in memory.
            self.stand_ins[:count],
            self.residual + float(self.variances[count:].sum()),
            min(self.rank, count),
            self.units,
            None if every is None else every[count:],
        )


def assemble(
    variances: Array,
    axes: Array,
    units: Units,
    *,
    residual: float = 0.0,
    count: int = 0,
    dropped: Array | None = None,
) -> Spectrum:
    """Make a Spectrum of at least `count` axes from a solver's findings, reusing `axes`.

    `variances` descend but for those of null directions, which are zero wherever they stand.
    `axes` has a row for each, and may have spare rows below. Its columns are all, or the live ones.
    """
    found, width = len(variances), len(units.live)
    rank = int(np.count_nonzero(variances))
    if rank < found and not variances[:rank].all():
        order = np.argsort(variances == 0, kind="stable")
        variances, axes[:found] = variances[order], axes[order]
    size = max(rank, count)
    found = min(found, size)
    if axes.shape != (size, width) or not axes.flags.c_contiguous:
        axes, given = np.zeros((size, width)), axes[:found]
        axes[:found, units.live if given.shape[1] < width else slice(None)] = given
    stand_ins = variances = variances[:found]
    if rank < size:
        variances = np.concatenate([variances[:rank], np.zeros(size - rank)])
        _add_null_axes(axes, found, units)
        stand_ins = np.concatenate([variances[:rank], _align_null_axes(axes[rank:], units)])
    fix_signs(axes, _tie_widths(variances, units.layout.grain.tolerance))
    return Spectrum(variances, axes, stand_ins, residual, rank, units, dropped)


def _clearance(variances: Array, axes: Array, noise: Array) -> Array:
    """Return λₖ / Σⱼ uⱼₖ² νⱼ²: how far each variance stands above the noise along its axis."""
    with np.errstate(divide="ignore", over="ignore"):
        largest = noise.max()
        along = np.sqrt(np.einsum("kj,kj,j->k", axes, axes, (noise / largest) ** 2))
        return (np.sqrt(variances) / largest / np.maximum(along, 1e-300)) ** 2


def rank_within(variances: Array, axes: Array, noise: Array) -> int:
    """Return how many directions in the span of some principal `axes` stand above the noise.

    Judging each axis alone would not do: a noisy direction can mix into several real ones.
    """
    if variances.min(initial=np.inf) > noise.max() ** 2:
        return len(variances)
    # Far under the noise is as null as zero, and keeps the entries below within 1e4.
    scaled = axes * (noise / noise.max())
    along = np.sqrt(np.vecdot(scaled, scaled))
    scaled /= np.maximum(np.sqrt(variances) / noise.max(), 1e-4 * along)[:, None]
    return int((np.linalg.eigvalsh(scaled @ scaled.T) < 1).sum())


def mark_null(variances: Array, axes: Array, noise: Array, rank: int) -> Array:
    """Zero all but the `rank` variances that stand highest above their noise."""
    if rank >= len(variances):
        return variances
    marked = variances.copy()
    marked[np.argsort(-_clearance(variances, axes, noise), kind="stable")[rank:]] = 0
    return marked


def _add_null_axes(axes: Array, found: int, units: Units) -> None:
    """Fill the rows after `found`: with constant columns first, which are certainly null."""
    constant = np.flatnonzero(~units.live)[: len(axes) - found]
    axes[found:] = 0
    axes[found + np.arange(len(constant)), constant] = 1
    complete_axes(axes[:found], axes[found + len(constant) :], units)


def complete_axes(known: Array, zeros: Array, units: Units) -> None:
    """Fill rows of `zeros` with orthonormal axes in the live columns, orthogonal to the `known`."""
    size = len(known) + len(zeros)
    if zeros.size > size**2:
        # Any `size` columns hold that many such axes, and leave the work small however wide the
        # data is. The largest are taken, so that no other column's rounding is amplified.
        columns = np.argsort(-units.spread * units.live, kind="stable")[:size]
        zeros[:, columns] = np.linalg.qr(known[:, columns].T, mode="complete")[0].T[len(known) :]
    elif len(zeros):
        random = np.random.default_rng(0)
        zeros[:] = extend_basis(random.standard_normal(zeros.shape) * units.live, known, random)


def _align_null_axes(axes: Array, units: Units) -> Array:
    """Turn null `axes` in place into eigenvectors of P D P, and return its eigenvalues."""
    stand_ins = np.einsum("kj,kj,j->k", axes, axes, units.column_variances)
    mixed = np.flatnonzero([np.count_nonzero(axis) > 1 for axis in axes])
    if len(mixed) < 2 or units.standardised:
        return stand_ins
    # Wide axes are too large to copy, so their columns are taken a block at a time.
    used = np.flatnonzero(axes.any(axis=0) & units.live)
    step = max(4 * len(mixed), _BLOCK_CELLS // len(mixed))
    blocks = [used[place] for place in threads.spans(len(used), step)]
    factor = np.empty((0, len(mixed)))
    for columns in blocks:
        block = axes[np.ix_(mixed, columns)] * units.spread[columns]
        factor = np.vstack([upper_triangle(factor), block.T]) if len(factor) else block.T
    spreads, turn = graded_svd(factor, units.layout.grain.tolerance)
    for columns in blocks:
        axes[np.ix_(mixed, columns)] = turn @ axes[np.ix_(mixed, columns)]
    stand_ins[mixed] = spreads**2
    return stand_ins


def _tie_widths(variances: Array, tolerance: float) -> Array | float:
    """Return how near two entries of each axis must be to tie: as near as they are accurate."""
    if tolerance < SINGLE_TOLERANCE:
        return tolerance
    real = variances[variances > 0]
    steps = np.concatenate([[1], 1 - real[1:] / real[:-1], [1]])
    gaps = np.ones(len(variances))
    gaps[: len(real)] = np.minimum(steps[:-1], steps[1:])
    gaps[gaps < tolerance] = 1  # Variances that tie fix no axis.
    return np.maximum(tolerance, _SINGLE_TURN / gaps)[:, None]


def fix_signs(axes: Array, tolerance: Array | float) -> None:
    """Make the largest entry of each row positive; among those that tie, the first."""
    if axes.size > _BLOCK_CELLS and len(axes) > 1:
        each = np.broadcast_to(tolerance, (len(axes), 1))

        def fix(parts: Iterator[slice]) -> None:
            for part in parts:
                fix_signs(axes[part], each[part])

        parts = threads.spans(len(axes), max(1, _BLOCK_CELLS // axes.shape[1]))
        threads.share(fix, parts, math.ceil(axes.size / _THREAD_CELLS))
        return
    sizes = np.abs(axes)
    first = (sizes >= sizes.max(axis=1, keepdims=True) * (1 - tolerance)).argmax(axis=1)
    axes *= np.sign(axes[np.arange(len(axes)), first])[:, None]
