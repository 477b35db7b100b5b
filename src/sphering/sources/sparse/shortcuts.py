"""Operations that sparse rows can do from their entries: there, there and back, and the loss."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sphering.core.maps import REFINED_AMPLIFICATION, DenseMap, LowRankMap, Map
from sphering.core.operations import Loss, Operation, Reconstruct, Transform
from sphering.core.precision import DOUBLE, Array
from sphering.sources.sparse.centring import Centred, full_columns
from sphering.sources.sparse.storage import Entries

# A loss is a difference of sums of squares. Down to this share of them it keeps eleven digits.
_LEAST_LOSS = 1e-4

# From some rows, the kernels and perhaps an array to write to, the results. A row that is not
# finite there is left to dense blocks.
Shortcut = Callable[[Entries, Any, Array | None], Array]

# What each map has been made into.
_scorers: WeakKeyDictionary[Map, Centred] = WeakKeyDictionary()
_losses: WeakKeyDictionary[Map, "_Losses"] = WeakKeyDictionary()


def shortcut(operation: Operation) -> Shortcut | None:
    """Return what applies `operation` to sparse rows; None if it needs dense ones."""
    map, kind = operation.map, type(operation)
    if not _is_product(map):
        return None
    if kind is Loss and 2 * map.n_outputs < len(map.centre):
        if map not in _losses:
            _losses[map] = _Losses(map)
        return _losses[map]
    if kind not in (Transform, Reconstruct):
        return None
    if map not in _scorers:
        _scorers[map] = _centred(map, _matrices(map)[0])
    scores = _scorers[map].scores
    return scores if kind is Transform else partial(_reconstructed, operation, scores)


def _is_product(map: Map) -> bool:
    """Tell whether all that `map` does is to multiply centred rows by a matrix."""
    if not map.n_outputs:
        return False
    if isinstance(map, DenseMap):
        return not (map.keeps_shape and map.amplification > REFINED_AMPLIFICATION)
    return isinstance(map, LowRankMap) and not map.keeps_shape


def _matrices(map: Map) -> tuple[Array, Array]:
    """Return that matrix, W, of shape (k, d), and the way back, C."""
    if isinstance(map, DenseMap):
        return map.whitening, map.coloring
    assert isinstance(map, LowRankMap)
    return map.matrices()


def _centred(map: Map, axes: Array) -> Centred:
    dtype = map.centre.dtype
    full = full_columns(map.centre, map.spread, dtype)
    return Centred(axes, map.centre, map.remainder, full, dtype)


def _reconstructed(
    operation: Operation, scores: Shortcut, entries: Entries, kernels: Any, out: Array | None
) -> Array:
    return operation.uncentred(operation.map.inverse(scores(entries, kernels, None), out))


class _Losses:
    """‖y − C z‖² = ‖y‖² − 2 zᵀ Cᵀy + zᵀ CᵀC z, for z = W y; NaN where that cancels."""

    def __init__(self, map: Map) -> None:
        whitening, coloring = _matrices(map)
        self._overlaps = coloring.T @ coloring
        self._centre_square = (map.centre * map.centre).sum()
        self._sides = _centred(map, np.vstack([whitening, coloring.T, map.centre]))

    def __call__(self, entries: Entries, kernels: Any, out: Array | None) -> Array:
        entries, count = entries.tidy().astype(DOUBLE), len(self._overlaps)
        products = self._sides.scores(entries, kernels)
        scores, back, along = products[:, :count], products[:, count:-1], products[:, -1]
        squared = entries._replace(values=entries.values * entries.values)
        squares = squared.scipy() @ np.ones(entries.shape[1])
        # With x = y + c, ‖y‖² = ‖x‖² − 2 c·y − ‖c‖².
        losses = squares - 2 * along - self._centre_square
        losses += np.vecdot(scores @ self._overlaps - 2 * back, scores)
        sizes = squares + self._centre_square + (scores * scores) @ self._overlaps.diagonal()
        return np.where(losses > _LEAST_LOSS * sizes, losses, np.nan)[:, None]
