"""Photographs that scikit-learn and scikit-image ship, and images made to order."""

from functools import cache

import numpy as np
from skimage import data
from sklearn.datasets import load_sample_images

SAMPLE_TYPES = [
    f"{kind}{size}" for kind in "uif" for size in (1, 2, 4, 8) if (kind, size) != ("f", 1)
]


@cache
def photographs():
    """Return six colour photographs of different sizes."""
    return (
        *load_sample_images().images,
        data.astronaut(),
        data.coffee(),
        data.chelsea(),
        data.rocket(),
    )


def crops(count, height, width, sources=slice(None), seed=0):
    """Return a stack of random parts of some of the photographs."""
    random, photos = np.random.default_rng(seed), photographs()[sources]
    stack = np.empty((count, height, width, 3), np.uint8)
    for i, crop in enumerate(stack):
        photo = photos[i % len(photos)]
        top, left = random.integers((len(photo) - height + 1, photo.shape[1] - width + 1))
        crop[...] = photo[top : top + height, left : left + width]
    return stack


def smooth(*shape, seed=0):
    """Return float64 samples whose neighbours correlate along every axis."""
    X = np.random.default_rng(seed).normal(size=shape)
    for axis in range(1, X.ndim):
        X += 0.6 * np.roll(X, 1, axis)
    return X + 3


def neighbour_correlation(image, diagonal=False):
    """Return the largest |correlation| of a channel with itself one pixel away."""
    pairs = [(image[1:], image[:-1]), (image[:, 1:], image[:, :-1])]
    if diagonal:
        pairs = [(image[1:, 1:], image[:-1, :-1]), (image[1:, :-1], image[:-1, 1:])]
    return max(
        abs(np.corrcoef(a[..., c].ravel(), b[..., c].ravel())[0, 1])
        for a, b in pairs
        for c in range(image.shape[-1])
    )


def full_range(dtype, *shape):
    """Return random values that use every bit of this type."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        return (random.normal(size=shape) * 100).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
