"""From the ZCA matrix of patches to a filter that can be undone at every size.

The filter is the matrix's rows for the middle pixel. On the patches that were fitted it gives
each pixel's channels the covariance I. Cut off at the patch's edge, though, its response H(ω) can
come near zero or cross it, and that frequency would be lost. So H is bounded from below, and the
middle tap G is raised if the bound is too low. Responses are compared as G^-½ H G^-½, which does
not depend on the channels' units.
"""

import math

import numpy as np

from sphering.core import cosine
from sphering.core.precision import Array

# No frequency may get less than this share of the least gain that the matrix itself applies.
# Photographs come to 0.75 or more unaided.
_LEAST_SHARE = 0.5

# The response is tried at about this many frequencies in all, and at most this many on an axis.
# On an image's two axes, what can hide between them is then about 1e-4 of the middle tap.
_FREQUENCIES = 2**14
_FREQUENCIES_PER_AXIS = 128


def middle_filter(whitening: Array, patch: tuple[int, ...]) -> tuple[Array, bool]:
    """Return the (c, c, *sizes) kernel for W, whose cells are those of a (c, *sizes) `patch`.

    Also tell whether it still whitens. A patch's variance is at most its cells' sum, so a middle
    tap raised by √cells times the floor adds about a quarter to the variance of the output.
    """
    channels, sizes = patch[0], patch[1:]
    cells = math.prod(sizes)
    by_channel = whitening.reshape(channels, cells, channels, cells)
    kernel = by_channel[:, cells // 2].reshape(channels, *patch)
    for axis in range(2, kernel.ndim):
        kernel = (kernel + np.flip(kernel, axis)) / 2
    kernel = (kernel + kernel.swapaxes(0, 1)) / 2

    tap = kernel.reshape(channels, channels, cells)[:, :, cells // 2]
    unit = np.linalg.inv(np.linalg.cholesky(tap))
    scaled = np.einsum("ai,ipjq,bj->apbq", unit, by_channel, unit, optimize=True)
    floor = _LEAST_SHARE * max(0, np.linalg.eigvalsh(scaled.reshape(whitening.shape))[0])
    least = least_response(np.einsum("ai,ij...,bj->ab...", unit, kernel, unit, optimize=True))
    middle = (slice(None), slice(None), *(size // 2 for size in sizes))
    lift = max(0, floor - least)
    kernel[middle] *= 1 + lift
    return np.ascontiguousarray(kernel), bool(lift <= math.sqrt(cells) * floor)


def least_response(kernel: Array) -> float:
    """Return a lower bound on the eigenvalues of H(ω), for every ω.

    On a grid of step h, the function uᵀ H u dips below its values at the grid's points by at most
    h²/8 times its second derivatives, and those along axis a are within Σ ‖K[δ]‖ δₐ².
    """
    sizes = kernel.shape[2:]
    count = max(2, min(_FREQUENCIES_PER_AXIS, round(_FREQUENCIES ** (1 / len(sizes)))))
    angles, step = np.linspace(0, np.pi, count, retstep=True)
    least = math.inf
    for band in np.array_split(angles, min(count, len(kernel))):
        matrices = cosine.response(kernel, [band, *[angles] * (len(sizes) - 1)])
        least = min(least, np.linalg.eigvalsh(np.moveaxis(matrices, (0, 1), (-2, -1))).min())
    distances = sum(np.ix_(*((np.arange(size) - size // 2) ** 2 for size in sizes)))
    curvature = (np.linalg.norm(kernel, 2, axis=(0, 1)) * distances).sum()
    return float(least - step**2 / 8 * curvature)
