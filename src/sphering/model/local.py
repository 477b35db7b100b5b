"""Models that mix only neighbouring cells: tile by tile, or by a filter."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from sphering.core.block_moments import BlockMoments
from sphering.core.caching import cached_property
from sphering.core.layout import Layout
from sphering.core.local_maps import BlockMap, ConvMap, LocalMap
from sphering.core.moments import Moments
from sphering.core.precision import ROUNDOFF, Array, blur
from sphering.core.window import Window
from sphering.model.block_fitting import both_ways
from sphering.model.fitted import Fitted, Sized
from sphering.model.model import Model
from sphering.model.planner import Plan
from sphering.model.settings import Settings
from sphering.solvers import stacked
from sphering.solvers.covariance import NULL_MARGIN
from sphering.sources import as_source
from sphering.sources.base import Source


@dataclass(frozen=True, eq=False, repr=False)
class LocalModel(Fitted):
    """A model whose scores have the shape of its samples.

    Attributes
    ----------
    samples : Layout
        That of the fitted samples; of the first, if their sizes differed.
    moments : Moments or None
        Those of the tiles, patches or blocks; `partial_fit` goes on from them.
    from_moments : bool
        Whether they are all that the fit saw.
    """

    settings: Settings
    window: Window
    samples: Layout
    plan: Plan
    moments: Moments | None
    from_moments: bool

    @property
    def layout(self) -> Layout:
        return self.samples

    @property
    def map(self) -> LocalMap:
        """Both directions, for samples of the fitted shape."""
        return self.map_for(self.samples.shape)

    def map_for(self, shape: tuple[int, ...]) -> LocalMap:
        """Return both directions for samples of this shape, or refuse it."""
        return self._map(self.window.shape_of(self.samples, self.samples._replace(shape=shape)))

    def sized(self, given: Layout) -> Sized:
        shape = self.window.shape_of(self.samples, given._replace(names=None))
        return Sized(self._map(shape), shape, shape)

    def output_names(self, input_names: tuple[str, ...] | None = None) -> tuple[str, ...]:
        """Name the scores as their columns are named; by number if they are components."""
        if self.settings.form.startswith("pca"):
            return tuple(f"{self.window.owner.lower()}{j}" for j in range(self.samples.width))
        return (
            input_names or self.samples.names or tuple(f"x{j}" for j in range(self.samples.width))
        )

    def open(self, X: Any) -> Source:
        source = as_source(X)
        self.window.shape_of(self.samples, source.layout)
        return source

    def _open_scores(self, Z: Any) -> Source:
        source = as_source(Z)
        shape = self.window.shape_of(self.samples, source.layout._replace(names=None))
        self._check_scores(source.layout, shape)
        return source

    def _map(self, shape: tuple[int, ...]) -> LocalMap:
        """Keep the last shape's map, with what it has worked out: the next is often alike."""
        recent = self._recent[0]
        if recent is None or recent[0] != shape:
            recent = self._recent[0] = shape, self._new_map(shape)
        return recent[1]

    @cached_property
    def _recent(self) -> list[tuple[tuple[int, ...], LocalMap] | None]:
        return [None]

    @abstractmethod
    def _new_map(self, shape: tuple[int, ...]) -> LocalMap:
        """Build the map for a shape that was accepted."""


@dataclass(frozen=True, eq=False, repr=False)
class BlockModel(LocalModel):
    """A whitening for each block.

    Attributes
    ----------
    variances : ndarray of shape (d,)
        Each block's principal variances, descending, in the places of its columns.
    """

    moments: BlockMoments | None
    blocks: BlockMap
    variances: Array

    def _new_map(self, shape: tuple[int, ...]) -> BlockMap:
        return self.blocks


@dataclass(frozen=True, eq=False, repr=False)
class SharedModel(LocalModel):
    """One whitening for all tiles. `piece` is the model of a whole tile."""

    piece: Model

    @np.errstate(all="ignore")  # A damaged file's overflow is refused when the map is applied.
    def matrices(self, shape: tuple[int, ...]) -> tuple[Array, Array, float]:
        """Return W and W⁻¹, as stacks of one, and the amplification, for a tile of this shape."""
        if shape not in self._matrices:
            spectrum = self.piece.spectrum
            largest = spectrum.variances.max()
            if shape != self.piece.layout.shape:
                spectrum = self._corner(shape)
            spectra, spread = stacked.Spectra.of(spectrum), spectrum.units.spread[None]
            self._matrices[shape] = both_ways(spectra, spread, self.settings, largest)
        return self._matrices[shape]

    @cached_property
    def _matrices(self) -> dict[tuple[int, ...], tuple[Array, Array, float]]:
        return {}

    def _corner(self, shape: tuple[int, ...]) -> Any:
        """Return the spectrum of the first cells of a tile on each axis, which an edge tile has."""
        whole, layout = self.piece.spectrum, self.piece.layout
        cells = np.arange(layout.width).reshape(layout.shape)[tuple(map(slice, shape))].ravel()
        units = stacked.part_of(whole.units, cells)
        if whole.rank < whole.units.live.sum():
            # The tile's axes are only as exact as a covariance, so a null direction leaks a little.
            leak = np.sqrt(NULL_MARGIN * blur(ROUNDOFF, 1, layout.width) * units.column_variances)
            units = units._replace(noise=np.maximum(units.noise, leak))
        return stacked.of_factor(np.sqrt(whole.variances)[:, None] * whole.axes[:, cells], units)

    def _new_map(self, shape: tuple[int, ...]) -> BlockMap:
        units = self.piece.spectrum.units
        partition = self.window.partition(self.samples._replace(shape=shape))
        there, back, gains = zip(
            *(self.matrices(each.tile) for each in partition.regions), strict=True
        )
        common = units.centre, units.remainder, units.spread, max(gains), True
        return BlockMap(*common, partition, there, back, units.layout.shape)


@dataclass(frozen=True, eq=False, repr=False)
class ConvModel(LocalModel):
    """A `kernel` of shape (c, c, *sizes), made from `piece`, the model of a patch."""

    piece: Model
    kernel: Array

    def _new_map(self, shape: tuple[int, ...]) -> ConvMap:
        whole = self.piece.map
        # Every pixel of a patch has the same mean and spread.
        first = slice(0, None, self.kernel[0, 0].size)
        common = whole.centre[first], whole.remainder[first], whole.spread[first]
        return ConvMap(
            *common, whole.amplification, True, shape, self.window.channel(shape), self.kernel
        )
