"""Even filters on mirrored images, which the cosine transform turns into one matrix a frequency.

Mirror an image about its edges (… x₁ x₀ | x₀ x₁ …), and filter it with a kernel K that is even
along each axis. In the type II DCT, that multiplies the channels at each frequency by the response
H(ω) = Σ K[:, :, δ] Πₐ cos(ωₐ δₐ), where ωₐ = π fₐ / Nₐ on an axis of Nₐ pixels, and the offset δ
is counted from the kernel's middle.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sphering.core.precision import Array
from sphering.runtime import threads, tuning


def transform(planes: Array, overwrite: bool = False) -> Array:
    """Return the orthonormal type II DCT of (n, c, *pixels) planes."""
    from scipy.fft import dctn

    return dctn(planes, overwrite_x=overwrite, **_options(planes))


def restore(coefficients: Array) -> Array:
    """Undo `transform`, overwriting `coefficients`."""
    from scipy.fft import idctn

    return idctn(coefficients, overwrite_x=True, **_options(coefficients))


def _options(planes: Array) -> dict[str, Any]:
    # Threads mostly share the images. A lone large one leaves them free for its lines.
    workers = threads.allowed() if planes.size > 8 * tuning.current.cache_cells else 1
    return {"axes": range(2, planes.ndim), "norm": "ortho", "workers": workers}


def frequencies(pixels: Sequence[int]) -> list[Array]:
    """Return ω for each coefficient along each axis."""
    return [np.pi * np.arange(length) / length for length in pixels]


def along_axes(values: Array, matrices: Sequence[Array]) -> Array:
    """Multiply axis 2 + a of `values` by `matrices[a]`, which has a row for each of its entries."""
    for matrix in matrices:
        values = np.tensordot(values, matrix, (2, 0))
    return values


def response(kernel: Array, angles: Sequence[Array]) -> Array:
    """Return H, of shape (c, c, *frequencies), on the grid of these ω for each axis."""
    offsets = (np.arange(size) - size // 2 for size in kernel.shape[2:])
    waves = [np.cos(np.outer(*pair)) for pair in zip(offsets, angles, strict=True)]
    return along_axes(kernel, waves)


def invert(matrices: Array) -> Array:
    """Invert positive definite (c, c, ...) matrices in place, by Gauss and Jordan's elimination.

    They need no pivoting. Whole planes at a time are several times quicker than a LAPACK call for
    each small matrix.
    """
    for j, row in enumerate(matrices):
        scale = 1 / row[j]
        row[j] = 1
        row *= scale
        for other in (*matrices[:j], *matrices[j + 1 :]):
            factor = other[j].copy()
            other[j] = 0
            other -= factor * row
    return matrices
