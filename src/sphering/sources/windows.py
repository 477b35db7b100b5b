"""The tiles of pictures, or all their patches, as the rows of a source."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from sphering.core import cosine
from sphering.core.layout import Grain, Layout
from sphering.core.local_maps import PIECE_CELLS, as_planes
from sphering.core.moments import Moments
from sphering.core.precision import DOUBLE, Array
from sphering.core.window import Window
from sphering.sources.base import Partitioned, Source, Sum
from sphering.sources.batches import Stream
from sphering.sources.kernels import Block
from sphering.sources.rows import ALL, SLAB_BYTES, Rows


def windows(source: Source, window: Window, first: Layout) -> Source:
    """Return the tiles or patches of `source`, whose samples must go with the `first` ones."""
    if isinstance(source, Partitioned):
        return _Parts(source, window, first)
    pictures = as_rows(source, window.owner)
    layout = pictures.layout._replace(shape=window.shape_of(first, pictures.layout))
    window.check_fits(layout)
    return (Patches if window.is_kernel else Tiles)(pictures, window, layout)


def as_rows(source: Source, owner: str) -> Rows:
    """Refuse a source whose samples cannot be read, such as moments."""
    if not isinstance(source, Rows):
        raise TypeError(
            f"{owner} reads the samples themselves. Pass an array, a frame, or Batches of them."
        )
    return source


def window_layout(window: Window, pictures: Layout) -> Layout:
    """Describe one tile, or one patch, whose channels come first."""
    shape = list(window.extent(pictures.shape))
    if window.is_kernel:
        channel = window.channel(pictures.shape)
        shape.insert(0, 1 if channel is None else shape.pop(channel))
    eps, tiny, tolerance = pictures.grain
    if np.ndim(eps):
        return Layout(tuple(shape), pictures.dtype, Grain(np.max(eps), np.max(tiny), tolerance))
    return Layout(tuple(shape), pictures.dtype, pictures.grain)


class Tiles(Rows):
    """Each whole tile of each picture is a row, with its picture's weight."""

    def __init__(self, pictures: Rows, window: Window, layout: Layout) -> None:
        self._pictures, self._partition = pictures, window.partition(layout)
        self._region = self._partition.regions[0]
        self.layout = window_layout(window, layout)
        self.n_rows = pictures.n_rows * self._region.blocks
        self.slab = max(1, SLAB_BYTES // (self.layout.width * self.layout.dtype.itemsize))
        if pictures.weights is not None:
            self.weights = pictures.weights.repeat(self._region.blocks)
        if len(self._partition.regions) > 1 and layout.dtype.kind == "f":
            pictures.refuse_bad_cell()  # No pass reads the cells past the last whole tile.

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        start, stop, step = rows.indices(self.n_rows)
        each = self._region.blocks
        first = start // each
        samples = self._partition.samples(self._pictures.read(slice(first, math.ceil(stop / each))))
        numbers = np.arange(start, stop, step) - first * each
        tiles = self._region.view(samples)[
            np.unravel_index(numbers, (len(samples), *self._region.grid))
        ]
        return tiles.reshape(len(tiles), self.layout.width)[:, columns]

    def refuse_bad_cell(self, *, gaps: bool = False) -> None:
        self._pictures.refuse_bad_cell(gaps=gaps)


class Patches(Source):
    """The patch about every pixel of every picture, mirrored at the edges, in all its flips.

    The covariance of two cells of these patches depends only on how far apart they are along each
    axis. It is a cosine sum over the pictures' power spectrum, so the patches are never formed.
    """

    rereadable = False

    def __init__(self, pictures: Rows, window: Window, layout: Layout) -> None:
        self._pictures, self._shape = pictures, layout.shape
        self._channel = window.channel(layout.shape)
        self.layout = window_layout(window, layout)
        self._area = layout.width // self.layout.shape[0]
        self.n_rows = pictures.n_rows * self._area

    @np.errstate(all="ignore")
    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        pictures, (channels, *sizes) = self._pictures, self.layout.shape
        # Each picture's mean is its first pixel plus an offset, which keeps a large mean's digits.
        firsts, offsets = np.empty((2, pictures.n_rows, channels))
        size = max(1, 2 * PIECE_CELLS // pictures.layout.width)
        within = sum(pictures.sweep(partial(self._by_distance, firsts, offsets), size))
        if not np.isfinite(within + offsets.sum()).all():
            pictures.refuse_bad_cell()

        weights = np.ones(pictures.n_rows) if pictures.weights is None else pictures.weights
        shift, total = firsts[weights.argmax()], float(weights.sum())
        means = (firsts - shift) + offsets
        offset = weights @ means / (total or 1)
        pulls = (means - offset) * np.sqrt(weights * self._area)[:, None]
        by_distance = within + (pulls.T @ pulls).reshape(channels, channels, *[1] * len(sizes))

        channel, *places = np.unravel_index(np.arange(self.layout.width), self.layout.shape)
        distances = (np.abs(place[:, None] - place) for place in places)
        scatter = by_distance[(channel[:, None], channel, *distances)]
        count, rows = total * self._area, int(np.count_nonzero(weights)) * self._area
        return Moments(count, rows, shift[channel], offset[channel], scatter, self.layout)

    def _by_distance(self, firsts: Array, offsets: Array, blocks: Iterator[Block]) -> Array:
        """Return Σ w y[i, p] y[j, p + δ] for each δ ≥ 0, about each picture's own mean."""
        channels, *sizes = self.layout.shape
        total = np.zeros((channels, channels, *sizes))
        corner: Any = (ALL, ALL, *[slice(1)] * len(sizes))
        pixels = [length for axis, length in enumerate(self._shape) if axis != self._channel]
        pairs = zip(cosine.frequencies(pixels), sizes, strict=True)
        waves = [np.cos(np.outer(angles, np.arange(size))) for angles, size in pairs]
        for place, values, weights in blocks:
            planes = as_planes(values, self._shape, self._channel).astype(DOUBLE, order="C")
            firsts[place] = planes[corner].reshape(-1, channels)
            planes -= planes[corner].copy()
            spectra = cosine.transform(planes, overwrite=True)
            offsets[place] = spectra[corner].reshape(-1, channels) / math.sqrt(self._area)
            spectra[corner] = 0
            if weights is not None:
                spectra *= np.sqrt(weights).reshape(-1, *[1] * (spectra.ndim - 1))
            for i in range(channels):
                power = np.einsum("n...,nj...->j...", spectra[:, i], spectra[:, i:])
                total[i, i:] += cosine.along_axes(power[None], waves)[0]
                total[i:, i] = total[i, i:]
        return total

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Patches offer only their moments.")

    product = triangle = apply = _refuse


@dataclass(frozen=True)
class _OnWindows:
    """A pass over the windows of one part, in a form that can be pickled."""

    one_pass: Callable[[Source], Any]
    window: Window
    first: Layout

    def __call__(self, part: Source) -> Any:
        return self.one_pass(windows(part, self.window, self.first))


class _Parts(Partitioned):
    """The windows of pictures that come in parts. Batches may differ in the pictures' size."""

    n_rows = None

    def __init__(self, pictures: Partitioned, window: Window, first: Layout) -> None:
        self._pictures, self._window, self._first = pictures, window, first
        self.layout = window_layout(window, pictures.layout._replace(shape=first.shape))
        self.rereadable = pictures.rereadable and not window.is_kernel
        if isinstance(pictures, Stream):
            pictures.same_columns = False

    def fold(self, one_pass: Callable[[Source], Sum]) -> Sum:
        return self._pictures.fold(_OnWindows(one_pass, self._window, self._first))

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        return super().moments(precise=precise or not self.rereadable, diagonal=diagonal)

    def apply(self, operation: Any, out: Any = None) -> NoReturn:
        raise TypeError("Maps are applied to the pictures, not to their windows.")
