"""The tiles of images, or all their patches, seen as rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sphering.core import cosine
from sphering.core.layout import Layout
from sphering.core.local_maps import as_planes
from sphering.core.moments import Moments
from sphering.core.partition import Partition
from sphering.core.precision import DOUBLE, Array
from sphering.core.window import Window
from sphering.runtime import tuning
from sphering.runtime.records import record
from sphering.sources.dense.cells import Cells, rows_in
from sphering.sources.dense.source import DenseSource, as_dense
from sphering.sources.protocol import ALL, Block, Source, Traits, View
from sphering.sources.summarised import MomentsSource


@dataclass(frozen=True)
class Windows(View):
    """Each whole tile, or each patch, is a row with its image's weight.

    The images of later parts may differ in size from the `first` ones.
    """

    window: Window
    first: Layout

    def of_part(self, part: Source) -> Source:
        images, window = as_dense(part, self.window.owner), self.window
        samples = images.layout._replace(shape=window.shape_of(self.first, images.layout))
        window.check_fits(samples)
        if window.is_kernel:
            return MomentsSource(_patch_moments(images, window, samples))
        partition, layout = window.partition(samples), window.layout(samples)
        if samples.dtype.kind == "f":
            images.refuse_bad_cell()  # A tile would not know its place, and the edges are in none.
        count = partition.regions[0].blocks
        slab = rows_in(tuning.current.slab_bytes, layout.width, layout.dtype.itemsize)
        traits = Traits(layout=layout, n_rows=images.cells.n_rows * count, slab_rows=slab)
        weights = None if images.weights is None else images.weights.repeat(count)
        return DenseSource(_Tiles(traits=traits, images=images.cells, partition=partition), weights)

    def of_traits(self, traits: Traits) -> Traits:
        return traits._replace(
            layout=self.window.layout(traits.layout._replace(shape=self.first.shape)),
            n_rows=None,
            rereadable=traits.rereadable and not self.window.is_kernel,
            has_columns=False,
            sparse=None,
            device=None,
        )


@record
class _Tiles(Cells):
    images: Cells
    partition: Partition

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        (start, stop, step), region = rows.indices(self.n_rows), self.partition.regions[0]
        first, last = start // region.blocks, math.ceil(stop / region.blocks)
        samples = self.partition.samples(self.images.read(slice(first, last)))
        numbers = np.arange(start, stop, step) - first * region.blocks
        tiles = region.view(samples)[np.unravel_index(numbers, (len(samples), *region.grid))]
        return tiles.reshape(len(tiles), region.width)[:, columns]


@np.errstate(all="ignore")
def _patch_moments(images: DenseSource, window: Window, samples: Layout) -> Moments:
    """Return those of the patch about every pixel, mirrored at the edges, in all its flips.

    The covariance of two cells of these patches depends only on how far apart they are along each
    axis. It is a cosine sum over the images' power spectrum, so the patches are never formed.
    """
    layout, channel_axis = window.layout(samples), window.channel(samples.shape)
    (channels, *sizes), count = layout.shape, images.cells.n_rows
    area, corner = samples.width // channels, (ALL, ALL, *[slice(1)] * len(sizes))
    pixels = [length for axis, length in enumerate(samples.shape) if axis != channel_axis]
    pairs = zip(cosine.frequencies(pixels), sizes, strict=True)
    waves = [np.cos(np.outer(angles, np.arange(size))) for angles, size in pairs]
    # Each image's mean is its first pixel plus an offset, which keeps a large mean's digits.
    firsts, offsets = np.empty((2, count, channels))

    def by_distance(blocks: Iterator[Block]) -> Array:
        """Return Σ w y[i, p] y[j, p + δ] for each δ ≥ 0, about each image's own mean."""
        total = np.zeros((channels, channels, *sizes))
        for place, values, weights in blocks:
            rows = slice(place.start - images.first_row, place.stop - images.first_row)
            planes: Any = as_planes(values, samples.shape, channel_axis).astype(DOUBLE, order="C")
            firsts[rows] = planes[corner].reshape(-1, channels)
            planes -= planes[corner].copy()
            spectra: Any = cosine.transform(planes, overwrite=True)
            offsets[rows] = spectra[corner].reshape(-1, channels) / math.sqrt(area)
            spectra[corner] = 0
            if weights is not None:
                spectra *= np.sqrt(weights).reshape(-1, *[1] * (spectra.ndim - 1))
            for i in range(channels):
                power = np.einsum("n...,nj...->j...", spectra[:, i], spectra[:, i:])
                total[i, i:] += cosine.along_axes(power[None], waves)[0]
                total[i:, i] = total[i, i:]
        return total

    within = sum(images.sweep(by_distance, max(1, 2 * tuning.current.cache_cells // samples.width)))
    if not np.isfinite(within + offsets.sum()).all():
        images.refuse_bad_cell()

    weights = np.ones(count) if images.weights is None else images.weights
    means = DenseSource.of_array((firsts - firsts[weights.argmax()]) + offsets, weights * area)
    between = means.moments(precise=True)
    scatter = within + between.scatter.reshape(channels, channels, *[1] * len(sizes))
    channel, *places = np.unravel_index(np.arange(layout.width), layout.shape)
    distances = (np.abs(place[:, None] - place) for place in places)
    return Moments(
        count=between.count,
        rows=between.rows * area,
        effective_rows=between.effective_rows * area,
        shift=firsts[weights.argmax()][channel],
        offset=between.mean[channel],
        scatter=scatter[(channel[:, None], channel, *distances)],
        layout=layout,
    )
