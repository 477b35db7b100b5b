"""Products of Y, as `Source` defines it, with a few vectors from either side, in float64.

Vectors are rows, and F is diag(`factors`). The `full` columns are centred before a product.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from sphering.core import progress
from sphering.core.precision import DOUBLE, Array
from sphering.core.units import Units
from sphering.sources.sparse.centring import Centred
from sphering.sources.sparse.storage import SHARED_ENTRIES, Entries

Result = TypeVar("Result")

# From one more on, SciPy's product with a block is the quicker.
MOST_VECTORS = 4


class InBlocks:
    """All the vectors at once, with the entries shared among threads."""

    def __init__(
        self, entries: Entries, weights: Array | None, units: Units, full: Array, kernels: Any
    ) -> None:
        self._entries, self._kernels, self.units = entries, kernels, units
        self._roots = 1.0 if weights is None else np.sqrt(weights)[:, None]
        self._full = full

    def gram(self, vectors: Array, factors: Array) -> Array:
        """Return `vectors` Y F² Yᵀ."""
        centred = self._centred(self.left(vectors, factors) * factors)
        return (centred.scores(self._entries, self._kernels) * self._roots).T

    def left(self, vectors: Array, factors: Array) -> Array:
        """Return `vectors` Y F."""
        centred, weighted = self._centred(np.empty((0, len(factors)))), vectors.T * self._roots
        with progress.one_pass(1) as advance:
            total = centred.left_over[:, None].dot(-weighted.sum(axis=0, keepdims=True))
            centred.add_back(self._entries, weighted, self._kernels, [], total)
            advance(1)
        total *= factors[:, None]
        return total.T

    def _centred(self, vectors: Array) -> Centred:
        return Centred(vectors, self.units.centre, self.units.remainder, self._full, DOUBLE)


class OneByOne:
    """One vector at a time, and a vector for each thread.

    While a matrix stays in the cache, SciPy multiplies one vector as quickly as one of a block.
    Lanczos needs half as many vectors in blocks of 2 as of 16, and no thread waits for another.
    """

    def __init__(self, entries: Entries, weights: Array | None, units: Units, full: Array) -> None:
        self.units, self._roots = units, None if weights is None else np.sqrt(weights)
        self._is_shared = len(entries.values) > 2 * SHARED_ENTRIES
        entries = entries.astype(DOUBLE)
        self._matrix, self._transposed = entries.scipy(), entries.T.scipy()
        self._full = full
        self._block = entries.dense(full) - units.centre[full] if len(full) else None
        self._left_over = units.centre + units.remainder
        self._left_over[full] = units.remainder[full]

    def product(self, axes: Array) -> Array:
        """With Z = Y axesᵀ, return [ZᵀY, ZᵀZ]."""

        def of(axis: Array) -> tuple[Array, Array]:
            scores = self._right(axis)
            return self._left(scores), scores

        images, scores = zip(*self._each(of, axes), strict=True)
        return np.concatenate([images, [[z.dot(other) for other in scores] for z in scores]], 1)

    def gram(self, vectors: Array, factors: Array) -> Array:
        """Return `vectors` Y F² Yᵀ."""

        def of(vector: Array) -> Array:
            image = self._left(vector)
            image *= factors  # Their squares may be out of range.
            image *= factors
            return self._right(image)

        return np.array(self._each(of, vectors))

    def left(self, vectors: Array, factors: Array) -> Array:
        """Return `vectors` Y F."""
        images = np.empty((len(vectors), len(factors)))

        def write(index: int) -> None:
            np.multiply(self._left(vectors[index]), factors, out=images[index])

        self._each(write, range(len(vectors)))
        return images

    def _each(self, of: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        if not self._is_shared:
            return list(map(of, items))
        runs = progress.share(lambda run: list(map(of, run)), list(items))
        return [result for run in runs for result in run]

    def _right(self, axis: Array) -> Array:
        offset = self._left_over.dot(axis)
        if self._block is not None:
            offset = offset - self._block.dot(axis[self._full])
            axis = axis.copy()
            axis[self._full] = 0
        scores = self._matrix @ axis
        scores -= offset
        return scores if self._roots is None else scores * self._roots

    def _left(self, scores: Array) -> Array:
        scores = scores if self._roots is None else scores * self._roots
        image = self._transposed @ scores
        if self._block is not None:
            image[self._full] = scores.dot(self._block)
        image -= scores.sum() * self._left_over
        return image
