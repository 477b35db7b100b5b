"""Give each block of columns a whitening of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from sphering.core import memory, progress, threads, whitening
from sphering.core.block_moments import BlockMoments
from sphering.core.local_maps import PIECE_CELLS, BlockMap
from sphering.core.partition import Partition
from sphering.core.precision import Array
from sphering.core.units import Units
from sphering.model.planner import Plan
from sphering.model.settings import Settings
from sphering.model.shrinkage import oas_of_squares, shrink
from sphering.solvers import stacked
from sphering.solvers.stacked import Spectra
from sphering.sources.base import Source
from sphering.sources.blocks import block_triangles

# The scatter, both directions, and room for a merge or for the factors of doubtful blocks.
_COPIES = 4


def matrix_bytes(partition: Partition) -> int:
    """Return the size of one float64 matrix for each block."""
    return 8 * sum(region.blocks * region.width**2 for region in partition.regions)


def require_room(partition: Partition) -> None:
    """Refuse blocks whose matrices do not fit in memory."""
    memory.require(
        _COPIES * matrix_bytes(partition),
        f"Fitting {sum(region.blocks for region in partition.regions):,} blocks",
        "Pass a smaller block_shape, or shared=True, or use ConvWhitener.",
    )


def both_ways(
    spectra: Spectra, spread: Array, settings: Settings, largest: Array | float
) -> tuple[Array, Array, float]:
    """Return the stacks W and W⁻¹, and their amplification, for (g, b) columns of this spread.

    `largest` is the variance that `relative_epsilon` refers to.
    """
    form, standardised = settings.form, settings.form.endswith("-cor")
    ridge = settings.epsilon + settings.relative_epsilon * largest
    variances = np.where(ridge > 0, spectra.variances + ridge, spectra.stand_ins)
    formula = getattr(whitening, form.removesuffix("-cor"))
    there, back = formula(spectra.axes, variances ** (-settings.exponent / 2))
    loads: Array | float = 1.0
    if standardised:
        there, back = there / spread[:, None, :], back * spread[:, :, None]
    else:
        loads = stacked.loads(spectra.axes, spread**2)
    return there, back, float((loads / variances).max(initial=1)) ** 0.5


def fit_blocks(
    settings: Settings, moments: BlockMoments, source: Source | None
) -> tuple[BlockMap, Array, Plan]:
    """Return the map, each block's variances in its own columns' places, and the plan.

    `source` is the rows, if they can be read again for the blocks that the moments leave in doubt.
    """
    partition, units = moments.partition, settings.request().units(moments)
    variances, stacks, passes = np.empty(len(units.live)), [], 1
    # Rounding noise adds up over the columns of one block, not of the whole sample.
    noise = units.noise / np.sqrt(max(1, len(units.live) / units.rows))
    for number, (region, scatter) in enumerate(zip(partition.regions, moments.blocks, strict=True)):
        own = units._replace(noise=noise * np.sqrt(max(1, region.width / units.rows)))
        stack = _Stack(settings, own, moments, partition.columns(region), scatter, variances)
        step = max(1, PIECE_CELLS // region.width**2)
        doubtful = ~np.concatenate(progress.share(stack.solve, threads.spans(region.blocks, step)))
        if doubtful.any():
            triangles = None
            if source is not None:
                triangles = block_triangles(partition, number, doubtful, own, source).matrix
                passes += 1
            progress.share(
                partial(stack.repair, triangles), list(enumerate(np.flatnonzero(doubtful)))
            )
        stacks.append(stack)
    amplification = max(max(stack.amplifications) for stack in stacks)
    there, back = tuple(each.whitening for each in stacks), tuple(each.coloring for each in stacks)
    map = BlockMap(
        units.centre, units.remainder, units.spread, amplification, True, partition, there, back
    )
    reason = (
        f"the covariances of {sum(len(each.columns) for each in stacks):,} blocks are one batch"
    )
    return (
        map,
        variances,
        Plan("covariance_eigh", reason, passes, _COPIES * matrix_bytes(partition)),
    )


@dataclass
class _Stack:
    """The blocks of one region, as threads fill in their matrices."""

    settings: Settings
    units: Units
    moments: BlockMoments
    columns: Array
    scatter: Array
    variances: Array

    def __post_init__(self) -> None:
        self.whitening, self.coloring = np.empty(self.scatter.shape), np.empty(self.scatter.shape)
        self.amplifications = [1.0]

    def solve(self, places: Iterator[slice]) -> Array:
        """Whiten these runs of blocks, and return which of them that settles."""
        units, settings, found = self.units, self.settings, []
        most_rank = len(units.live) if settings.shrinkage else units.rows - bool(settings.center)
        for place in places:
            columns, matrices = self.columns[place], self._covariances(place)
            if settings.shrinkage:
                matrices = _shrunk(matrices, units.live[columns], settings.shrinkage, units.weight)
            spectra, settled = stacked.decompose(
                matrices, units, columns, most_rank, self.moments.roundoff
            )
            if not settled.all():
                spectra = Spectra(*(field[settled] for field in spectra))
            self._keep(place.start + np.flatnonzero(settled), spectra)
            found.append(settled)
        return np.concatenate(found)

    def repair(self, triangles: Array | None, blocks: Iterator[tuple[int, int]]) -> None:
        """Whiten doubtful blocks from the R of their rows or, without that, their correlations."""
        for index, block in blocks:
            units = stacked.part_of(self.units, self.columns[block])
            if triangles is None:
                matrix = self._covariances(slice(block, block + 1))[0]
                factor = stacked.one_pass_factor(matrix, units, self.moments.roundoff)
            else:
                factor = triangles[index] / units.scale / np.sqrt(units.divisor)
            spectrum = stacked.of_factor(factor, units)
            if self.settings.shrinkage:
                spectrum = shrink(spectrum, self.settings.shrinkage)[0]
            self._keep(np.array([block]), Spectra.of(spectrum))

    def _covariances(self, place: slice) -> Array:
        units, columns = self.units, self.columns[place]
        matrices = self.scatter[place] / units.divisor
        if not self.settings.center:
            means = self.moments.shift[columns] + self.moments.offset[columns]
            pulls = means * np.sqrt(units.weight / units.divisor)
            matrices += pulls[:, :, None] * pulls[:, None, :]
        if units.standardised:
            matrices /= units.spread[columns][:, :, None]
            matrices /= units.spread[columns][:, None, :]
        return matrices

    def _keep(self, blocks: Array, spectra: Spectra) -> None:
        columns, largest = self.columns[blocks], spectra.variances.max(axis=1, keepdims=True)
        there, back, amplification = both_ways(
            spectra, self.units.spread[columns], self.settings, largest
        )
        self.whitening[blocks], self.coloring[blocks] = there, back
        self.variances[columns] = spectra.variances
        self.amplifications.append(amplification)


def _shrunk(matrices: Array, live: Array, shrinkage: float | str, count: float) -> Array:
    """Return (1 − a) S + a D for each block."""
    diagonal = np.arange(live.shape[1])
    variances, amounts = matrices[:, diagonal, diagonal], np.asarray(shrinkage)
    if shrinkage == "oas":
        sizes = np.sqrt(np.where(live, variances, np.inf))
        squares = ((matrices / sizes[:, :, None] / sizes[:, None, :]) ** 2).sum(axis=(1, 2))
        amounts = oas_of_squares(squares, live.sum(axis=1), count)[:, None, None]
    shrunk = matrices * (1 - amounts)
    shrunk[:, diagonal, diagonal] = variances
    return shrunk
