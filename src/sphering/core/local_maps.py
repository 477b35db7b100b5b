"""Maps that mix only neighbouring cells: block by block, or by a filter."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from sphering.core import cosine
from sphering.core.maps import Map
from sphering.core.partition import Partition
from sphering.core.precision import Array
from sphering.runtime import threads, tuning
from sphering.runtime.records import record

# Each block of rows reads every tile's matrix. From this many rows on, the products take longer.
_ROWS_FOR_OWN_MATRICES = 64


@record
class LocalMap(Map):
    """A square map of samples of one shape, which rows hold flattened in C order.

    `mean`, `remainder` and `std` may describe just one tile or pixel, since they repeat;
    `per_column` lays them out over the d columns.
    """

    @abstractmethod
    def _multiply(self, rows: Array, back: bool, out: Array) -> None:
        """Write W, or its inverse if `back`, times each row to `out`, which may be `rows`."""

    def _product(self, centred: Array, out: Array | None) -> Array:
        scores = np.empty(centred.shape, self.mean.dtype) if out is None else out
        self._multiply(centred, False, scores)
        return scores

    def inverse(self, scores: Array, out: Array | None = None) -> Array:
        rows = np.empty(scores.shape, self.mean.dtype) if out is None else out
        self._multiply(scores, True, rows)
        return rows


@record
class BlockMap(LocalMap):
    """A block-diagonal map.

    For each region r of the `partition`, let I = `partition.columns(region)`, of shape (g, b).
    Then for each block t, z[I[t]] = whitening[r][t] @ y[I[t]] and y[I[t]] = coloring[r][t] @
    z[I[t]]. Every column is in exactly one block.

    Attributes
    ----------
    whitening, coloring : tuple of ndarray, each of shape (g, b, b)
        One stack for each region. Where its tiles share one matrix, the shape is (1, b, b).
    tile : tuple of int, or None
        If the tiles share a map, the shape of a whole one; the mean is then that of one tile,
        repeated over the tiles. If not, the mean has shape (d,).
    """

    kind = "block"

    partition: Partition
    whitening: tuple[Array, ...]
    coloring: tuple[Array, ...]
    tile: tuple[int, ...] | None = None

    @property
    def n_outputs(self) -> int:
        return math.prod(self.partition.shape)

    @property
    def rows_at_once(self) -> int:
        affordable = tuning.current.slab_bytes // self.n_outputs
        least = 1 if self.tile else min(_ROWS_FOR_OWN_MATRICES, affordable)
        return max(1, least, 4 * tuning.current.cache_cells // self.n_outputs)

    def per_column(self, values: Array) -> Array:
        if self.tile is None:
            return values
        laid_out = values.reshape(self.tile)
        for axis, length in reversed(list(enumerate(self.partition.shape))):
            laid_out = laid_out.take(np.arange(length) % self.tile[axis], axis)
        order = self.partition.order
        return laid_out.ravel() if order is None else laid_out[np.argsort(order)]

    def arrays(self) -> dict[str, Array]:
        whitening = {f"whitening{r}": stack for r, stack in enumerate(self.whitening)}
        coloring = {f"coloring{r}": stack for r, stack in enumerate(self.coloring)}
        return super().arrays() | whitening | coloring

    def with_arrays(self, arrays: dict[str, Array]) -> Self:
        stacks = {
            name: tuple(arrays[f"{name}{r}"] for r in range(len(self.whitening)))
            for name in ("whitening", "coloring")
        }
        return replace(self, **stacks, **{name: arrays[name] for name in super().arrays()})  # type: ignore[arg-type]

    def _multiply(self, rows: Array, back: bool, out: Array) -> None:
        partition = self.partition
        samples = partition.samples(rows)
        # Reordered samples are a copy, which can take the results.
        results = partition.samples(out) if partition.order is None else samples
        stacks = self.coloring if back else self.whitening
        for region, matrices in zip(partition.regions, stacks, strict=True):
            most = tuning.current.cache_cells // max(1, len(rows) * region.width)
            for place, piece in region.pieces(most):
                stack = piece.stack(samples)
                if len(matrices) == 1:
                    piece.unstack(stack.reshape(-1, region.width) @ matrices[0].T, results)
                else:
                    piece.unstack(stack @ matrices[place].mT, results)
        if partition.order is not None:
            out[:, partition.order] = results


@record
class ConvMap(LocalMap):
    """A filter: z[o, p] = Σᵢ Σ kernel[o, i, δ] y[i, p + δ], with δ counted from its middle.

    Past its edges, y is mirrored with the edge pixel repeated, as by `numpy.pad(y, r,
    "symmetric")`. Equally, z = IDCT(H · DCT(y)) and y = IDCT(H⁻¹ · DCT(z)), with the type II DCT
    over the pixel axes, and the c × c matrix H = `response()[:, :, f]` at each frequency f.

    Attributes
    ----------
    shape : tuple of int
        That of one sample, channels included.
    channel : int or None
        Which axis of a sample, from 0, holds its c channels. With None, c is 1.
    kernel : ndarray of shape (c, c, *odd sizes)
        Even along each pixel axis and symmetric in the channels. H is positive definite at every
        frequency of every size. `mean`, `remainder` and `std` have shape (c,).
    """

    kind = "convolution"

    shape: tuple[int, ...]
    channel: int | None
    kernel: Array

    @property
    def n_outputs(self) -> int:
        return math.prod(self.shape)

    @property
    def pixels(self) -> tuple[int, ...]:
        """A sample's shape without its channels."""
        return tuple(length for axis, length in enumerate(self.shape) if axis != self.channel)

    @property
    def rows_at_once(self) -> int:
        return max(1, 2 * tuning.current.cache_cells // self.n_outputs)

    def per_column(self, values: Array) -> Array:
        before = math.prod(self.shape[: self.channel or 0])
        return np.tile(values.repeat(self.n_outputs // before // len(values)), before)

    def response(self, back: bool = False, band: slice = slice(None)) -> Array:
        """Return H, or H⁻¹ if `back`, of shape (c, c, *pixels); a `band` of the first axis."""
        first, *others = cosine.frequencies(self.pixels)
        matrices = cosine.response(self.kernel, [first[band], *others])
        return (cosine.invert(matrices) if back else matrices).astype(self.kernel.dtype, copy=False)

    def _bands(self, back: bool) -> Iterator[tuple[slice, Array]]:
        """Yield the response: whole and kept if it is small, and else made band by band."""
        size = len(self.kernel) * self.n_outputs
        if size <= 64 * tuning.current.cache_cells:
            yield slice(None), self.cached(("response", back), lambda: self.response(back))
            return
        height = self.pixels[0]
        for band in threads.spans(height, max(1, 4 * tuning.current.cache_cells * height // size)):
            yield band, self.response(back, band)

    def _multiply(self, rows: Array, back: bool, out: Array) -> None:
        coefficients = cosine.transform(as_planes(rows, self.shape, self.channel))
        for band, matrices in self._bands(back):
            part = coefficients[:, :, band]
            part[...] = np.einsum("oi...,ni...->no...", matrices, part)
        as_planes(out, self.shape, self.channel)[...] = cosine.restore(coefficients)


def as_planes(rows: Array, shape: tuple[int, ...], channel: int | None) -> Array:
    """View (n, d) rows, which are samples of this `shape`, as (n, c, *pixels)."""
    samples = rows.reshape(len(rows), *shape)
    return samples[:, None] if channel is None else np.moveaxis(samples, channel + 1, 1)
