"""The inner loops on a device. Sums stay there, in float64, until their pass has ended."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from sphering.core import threads
from sphering.core.precision import Array
from sphering.sources.tensors.devices import Device

# A GPU may add a product's terms one after another, so its error grows with their number. Runs of
# this many are multiplied apart, in one batched call. That keeps the error near the host's, keeps
# 8-bit data exact, and gives a narrow result enough work for all of the GPU's cores.
RUN = 1024

# The array API has no symmetric product. Bands of this many columns, each multiplied with those
# from its own on, leave out a third of the arithmetic at 768 columns and up to 7/16 beyond.
_BAND = 256
_MOST_BANDS = 8

# Some rows √w (x − shift), and their √w as a column; None if there are no weights.
Shifted = tuple[Any, Any]


def whole_runs(count: int, most: int) -> list[slice]:
    """Cut a range into slices of up to `most`, each some whole runs or less than one."""
    if most < RUN:
        return threads.spans(count, most)
    whole = count - count % RUN
    return threads.spans(whole, most - most % RUN) + threads.spans(count, RUN, whole)


class Squares:
    """Σ BᵀB over blocks B of `width` columns."""

    def __init__(self, device: Device, width: int) -> None:
        self.device, self.width = device, width
        self.bands = threads.spans(width, _BAND * -(-width // (_BAND * _MOST_BANDS)))
        self.totals: list[Any] = [0.0] * len(self.bands)

    def add(self, block: Any) -> None:
        """Add one block's products."""
        for index, band in enumerate(self.bands):
            self.totals[index] += _cross(self.device.xp, block[:, band], block[:, band.start :])

    def write(self, out: Array) -> Array:
        """Write the whole symmetric sum to `out`, on the host, and return that."""
        for band, total in zip(self.bands, self.totals, strict=True):
            out[band, band.start :] = self.device.get(total)
            out[band.stop :, band] = out[band, band.stop :].T
        return out


def sums(device: Device, blocks: Iterable[Shifted], width: int, diagonal: bool) -> Array:
    """Return Σ w y yᵀ, or its diagonal, above a last row Σ w y."""
    xp, products = device.xp, Squares(device, width)
    squares = first = 0.0
    for rows, roots in blocks:
        if diagonal:
            squares += _column_sums(xp, rows * rows)
        else:
            products.add(rows)
        first += _column_sums(xp, rows if roots is None else rows * roots)
    if diagonal:
        return np.stack([device.get(squares), device.get(first)])
    total = np.empty((width + 1, width))
    products.write(total[:-1])
    total[-1] = device.get(first)
    return total


def product(
    device: Device, blocks: Iterable[Shifted], remainder: Array, axes: Array, back: bool
) -> Array:
    """Return [ZᵀY, ZᵀZ], or ZᵀZ alone, for Y = rows − √w remainder and Z = Y axesᵀ."""
    xp = device.xp
    columns, bias = device.put(axes.T), device.put((axes @ remainder).astype(axes.dtype))
    cross = own = drift = 0.0
    for rows, roots in blocks:
        scores = rows @ columns - (bias if roots is None else roots * bias)
        own += _cross(xp, scores, scores)
        if back:
            cross += _cross(xp, scores, rows)
            drift += _column_sums(xp, scores if roots is None else scores * roots)
    if not back:
        return device.get(own).copy()
    return np.hstack([device.get(cross) - np.outer(device.get(drift), remainder), device.get(own)])


def triangle(device: Device, blocks: Iterable[Shifted], remainder: Array) -> Array:
    """Return the R of Y = QR, for Y = rows − √w remainder."""
    xp, rest = device.xp, device.put(remainder)
    upper = device.put(np.empty((0, len(remainder))))
    for rows, roots in blocks:
        centred = rows - (rest if roots is None else roots * rest)
        upper = xp.linalg.qr(xp.concat([upper, centred]))[1]
    return device.get(upper)


def _runs(xp: Any, block: Any) -> Any:
    """Return a block that `whole_runs` cut as a stack of runs."""
    count, width = block.shape
    return xp.reshape(block, (max(1, count // RUN), min(count, RUN), width))


def _cross(xp: Any, left: Any, right: Any) -> Any:
    """Return leftᵀ right in float64."""
    products = xp.matrix_transpose(_runs(xp, left)) @ _runs(xp, right)
    return xp.sum(products, axis=0, dtype=xp.float64)


def _column_sums(xp: Any, block: Any) -> Any:
    return xp.sum(xp.sum(_runs(xp, block), axis=1), axis=0, dtype=xp.float64)
