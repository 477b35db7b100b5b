"""From the spectrum of one tile or patch to the map of whole samples of any size."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sphering.containers import open_data
from sphering.core.building import dense_matrices
from sphering.core.error_model import SINGLE_PASS_MARGIN, eigenvalue_error
from sphering.core.factor import from_factor
from sphering.core.filters import middle_filter
from sphering.core.local_maps import BlockMap, ConvMap
from sphering.core.maps import Map
from sphering.core.moments import Moments
from sphering.core.partition import Partition
from sphering.core.precision import ROUNDOFF, Array
from sphering.core.spectrum import Spectrum
from sphering.core.stats import ColumnStats
from sphering.core.whitening import Whitening
from sphering.solvers import covariance
from sphering.solvers.request import Request

# The shares of the variance that a filter may take as noise, to be tried in turn.
_NOISE_SHARES = (0, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1)

# For the shape of a tile: W, its inverse, and their amplification.
TileMatrices = Callable[[tuple[int, ...]], tuple[Array, Array, float]]


def tiled_map(tile: ColumnStats, partition: Partition, matrices: TileMatrices) -> BlockMap:
    """Return the map in which the tiles of each region share their `matrices`."""
    there, back, gains = zip(*(matrices(each.tile) for each in partition.regions), strict=True)
    return BlockMap.of(
        tile,
        amplification=max(gains),
        partition=partition,
        whitening=tuple(each[None] for each in there),
        coloring=tuple(each[None] for each in back),
        tile=tile.layout.shape,
    )


@np.errstate(all="ignore")  # A damaged file's overflow is refused when the map is applied.
def tile_matrices(
    whole: Spectrum, whitening: Whitening, shape: tuple[int, ...]
) -> tuple[Array, Array, float]:
    """Return those of a whole tile or, at an edge, of its first cells along each axis."""
    layout, largest = whole.stats.layout, float(whole.variances.max())
    if shape == layout.shape:
        return dense_matrices(whole, whitening)
    cells = np.arange(layout.width).reshape(layout.shape)[tuple(map(slice, shape))].ravel()
    stats = whole.stats.take(cells)
    if whole.rank < whole.stats.nonconstant.sum():
        # The tile's axes are only as exact as a covariance, so a null direction leaks a little.
        leak = SINGLE_PASS_MARGIN * eigenvalue_error(ROUNDOFF, 1, layout.width) * stats.variances
        stats = replace(stats, noise=np.maximum(stats.noise, np.sqrt(leak)))
    factor = np.sqrt(whole.variances)[:, None] * whole.axes[:, cells[stats.nonconstant]]
    corner = from_factor(factor, stats, stats.width, stats.tolerance)
    if whole.null_factor is None:
        corner = replace(corner, null_factor=None)  # Edges are treated as the whole tiles are.
    return dense_matrices(corner, whitening, largest)


def filter_map(patch: Map, kernel: Array, shape: tuple[int, ...], channel: int | None) -> ConvMap:
    """Return the map that filters samples of this `shape`."""
    # Every pixel of a patch has the same mean and standard deviation.
    first = slice(0, None, kernel[0, 0].size)
    return ConvMap(
        mean=patch.mean[first],
        remainder=patch.remainder[first],
        std=patch.std[first],
        amplification=patch.amplification,
        shape=shape,
        channel=channel,
        kernel=kernel,
    )


def fit_kernel(
    spectrum: Spectrum, moments: Moments, request: Request, whitening: Whitening
) -> Array:
    """Return the filter of these patches or, if they are too smooth for one, of noisier ones.

    Blurred images call for gains further apart than a small kernel can hold. They are taken to
    have some white noise in their own colours, which leaves a null channel null.
    """
    shape = moments.layout.shape
    cells = moments.layout.width // shape[0]
    noise = np.kron(moments.scatter[::cells, ::cells], np.eye(cells))
    for share in _NOISE_SHARES:
        if share:
            noisy = replace(moments, scatter=moments.scatter + share * noise)
            spectrum = covariance.solve(open_data(noisy).source, request).spectrum
        symmetric = replace(spectrum, null_factor=None)
        kernel, whitens = middle_filter(dense_matrices(symmetric, whitening)[0], shape)
        if whitens:
            break
    return kernel
