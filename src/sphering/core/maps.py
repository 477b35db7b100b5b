"""Fitted linear maps. Each holds both directions, which were built together."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from sphering.core import threads
from sphering.core.caching import cached_property
from sphering.core.precision import ROUNDOFF, SINGLE, SINGLE_ROUNDOFF, Array

# Products lose as many digits as the map amplifies. Up to this gain float32 keeps five, so a
# round trip is still exact to rounding; past it, float32 rows are multiplied in float64.
_SINGLE_AMPLIFICATION = 32

# With spreads and gains within this range, no float32 product overflows or loses digits.
_SINGLE_RANGE = 2.0**60

# A dense map past this gain smears the rounding of its weak directions over the strong ones,
# where the inverse would magnify it beyond 1e-12. One step of refinement takes that out.
REFINED_AMPLIFICATION = 4096

# Narrower products than this run below BLAS's full speed.
_PANEL = 128


def times(left: Array, right: Array, out: Array | None) -> Array:
    """Return `left @ right`: in `out` if that is given, and else for any library's arrays."""
    return left @ right if out is None else np.matmul(left, right, out=out)


@dataclass(frozen=True, eq=False)
class Map(ABC):
    """z = forward(x − centre − remainder), and the way back.

    Attributes
    ----------
    centre, remainder, spread : ndarray of shape (d,)
        As in `Units`.
    amplification : float
        The most by which cancellation magnifies rounding in an output: √(Σⱼ Wₖⱼ² Dⱼ / var zₖ).
    keeps_shape : bool
        Whether output j belongs to column j, so that outputs keep the samples' shape and names.
    """

    kind: ClassVar[str]

    centre: Array
    remainder: Array
    spread: Array
    amplification: float
    keeps_shape: bool

    @property
    @abstractmethod
    def n_outputs(self) -> int:
        """The width of z."""

    @abstractmethod
    def forward(self, centred: Array, out: Array | None = None) -> Array:
        """Map centred rows, (n, d), to (n, n_outputs)."""

    @abstractmethod
    def inverse(self, scores: Array, out: Array | None = None) -> Array:
        """Map (n, n_outputs) back to centred rows, (n, d)."""

    @property
    def rows_at_once(self) -> int | None:
        """How many rows a block should have, if the map knows better than the source."""
        return None

    @property
    def bias(self) -> Array | None:
        """forward(centre), if z = forward(x) − bias is accurate enough; else None."""
        return None

    def per_column(self, values: Array) -> Array:
        """Lay `centre`, `remainder` or `spread` out over the d columns, if it is kept shorter."""
        return values

    def with_arrays(self, arrays: dict[str, Array]) -> Self:
        """Return this map with other values for all its `arrays`."""
        return replace(self, **arrays)  # type: ignore[arg-type]

    def arrays(self) -> dict[str, Array]:
        """Return the fields that are arrays, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def converted(self, convert: Callable[[Array], Any]) -> Self:
        """Return this map with each array converted to a tensor; see `tensor_maps.for_tensors`."""
        other = self.with_arrays({name: convert(array) for name, array in self.arrays().items()})
        other.__dict__["needs_remainder"] = self.needs_remainder
        other.__dict__["bias"] = None if self.bias is None else convert(self.bias)
        return other

    @cached_property
    def single(self) -> Self | None:
        """This map in float32, or None if that would cost accuracy."""
        arrays = self.arrays()
        largest = max(max(a.max(initial=0), -a.min(initial=0)) for a in arrays.values())
        in_range = largest < _SINGLE_RANGE and self.spread.max() > 1 / _SINGLE_RANGE
        if self.amplification > _SINGLE_AMPLIFICATION or not in_range:
            return None
        narrow = {name: array.astype(SINGLE) for name, array in arrays.items()}
        narrow["remainder"] = ((self.centre - narrow["centre"]) + self.remainder).astype(SINGLE)
        return self.with_arrays(narrow)

    @cached_property
    def needs_remainder(self) -> bool:
        """Whether leaving the remainder out would cost more than the products' rounding does."""
        roundoff = SINGLE_ROUNDOFF if self.centre.dtype == SINGLE else ROUNDOFF
        return bool((np.abs(self.remainder) > 16 * roundoff * self.spread).any())

    def __getstate__(self) -> dict[str, Any]:
        """Leave the caches out of a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class DenseMap(Map):
    """z = W y and y = C z, with `whitening` W of shape (k, d) and `coloring` C of shape (d, k)."""

    kind = "dense"

    whitening: Array
    coloring: Array

    @property
    def n_outputs(self) -> int:
        return self.whitening.shape[0]

    @cached_property
    def bias(self) -> Array | None:
        # A mean left in the rows magnifies rounding just as the map's own cancellation does.
        growth = self.amplification * (1 + np.abs(self.centre / self.spread).max())
        is_single = self.centre.dtype == SINGLE
        if growth > (_SINGLE_AMPLIFICATION if is_single else REFINED_AMPLIFICATION):
            return None
        return self.whitening @ self.centre + self.whitening @ self.remainder

    @cached_property
    def _panels(self) -> list[slice]:
        """Bands of rows of a large triangular W, whose products skip the zeros; else none."""
        W = self.whitening
        if not (self.keeps_shape and isinstance(W, np.ndarray) and len(W) >= 2 * _PANEL):
            return []
        is_lower = not (W[0, 1:].any() or np.triu(W, 1).any())
        return threads.spans(len(W), max(_PANEL, len(W) // 8)) if is_lower else []

    @property
    def _reduces(self) -> bool:
        """Whether the scores are so few that copying them costs little beside reading the rows."""
        return 2 * self.n_outputs <= len(self.centre)

    def forward(self, centred: Array, out: Array | None = None) -> Array:
        if out is not None and self._panels:
            scores = out
            for band in self._panels:
                np.matmul(
                    centred[:, : band.stop], self.whitening[band, : band.stop].T, out[:, band]
                )
        elif out is not None and centred.strides[0] < centred.strides[1] and self._reduces:
            # BLAS reads long columns up to twice as fast if the result is laid out as they are.
            scores = out
            scores[...] = (self.whitening @ centred.T).T
        else:
            scores = times(centred, self.whitening.T, out)
        if self.amplification > REFINED_AMPLIFICATION and self.keeps_shape:
            scores += (centred - self.inverse(scores)) @ self.whitening.T
        return scores

    def inverse(self, scores: Array, out: Array | None = None) -> Array:
        return times(scores, self.coloring.T, out)


@dataclass(frozen=True, eq=False)
class LowRankMap(Map):
    """A map kept as factors: y = x / scale, then z = G V y, with G = diag(gains) and V = `axes`.

    If it keeps the shape it rotates back, and `rest` is the gain outside the axes (0 drops what
    lies there): z = Vᵀ (G − rest) V y + rest y.
    """

    kind = "low_rank"

    scale: Array
    axes: Array
    gains: Array
    rest: float

    @property
    def n_outputs(self) -> int:
        return self.axes.shape[1 if self.keeps_shape else 0]

    @property
    def is_scaled(self) -> bool:
        """Whether dividing by `scale` changes anything. A tensor's values are not looked at."""
        return not isinstance(self.scale, np.ndarray) or self._has_scale

    @cached_property
    def _has_scale(self) -> bool:
        return bool((self.scale != 1).any())

    def forward(self, centred: Array, out: Array | None = None) -> Array:
        rows = centred / self.scale if self.is_scaled else centred
        if self.keeps_shape:
            return self._stretch(rows, self.gains, self.rest, out)
        scores = times(rows, self.axes.T, out)
        scores *= self.gains
        return scores

    def inverse(self, scores: Array, out: Array | None = None) -> Array:
        if self.keeps_shape:
            rows = self._stretch(scores, 1 / self.gains, self.rest and 1 / self.rest, out)
        else:
            rows = times(scores / self.gains, self.axes, out)
        if self.is_scaled:
            rows *= self.scale
        return rows

    def matrices(self) -> tuple[Array, Array]:
        """Return W and C of a map that does not rotate back; they are as large as the axes."""
        return self.axes * self.gains[:, None] / self.scale, (self.axes * self.scale).T / self.gains

    def transposed(self) -> Self:
        """Return the map whose inverse is Wᵀ, and whose forward direction is Cᵀ."""
        rest = self.rest and 1 / self.rest
        return replace(self, scale=1 / self.scale, gains=1 / self.gains, rest=rest)

    def _stretch(self, rows: Array, gains: Array, rest: float, out: Array | None) -> Array:
        along = (rows @ self.axes.T) * (gains - rest)
        if not rest:
            return times(along, self.axes, out)
        outside = rows * rest  # Taken first, since `out` may be `rows`.
        stretched = times(along, self.axes, out)
        stretched += outside
        return stretched
