"""Some columns of the data, and of its scores, without holding the others."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sphering.core.layout import Layout
from sphering.core.moments import Moments
from sphering.core.operations import Operation, Transform
from sphering.core.precision import DOUBLE, Array
from sphering.diagnostics.projection import component_name, feature_names, model_of
from sphering.diagnostics.whiteness import whiteness
from sphering.model import Model
from sphering.sources import as_source, require_square
from sphering.sources.arrays import ArrayRows
from sphering.sources.base import Source
from sphering.sources.checks import check_finite
from sphering.sources.kernels import Block
from sphering.sources.sums import summed


class Side(NamedTuple):
    """The columns of `source` or, if there is an `operation`, those of its results."""

    source: Source
    names: tuple[str, ...]
    operation: Operation | None = None

    @classmethod
    def of(cls, X: Any) -> "Side":
        """Return the columns of any input that `fit` takes."""
        source = as_source(X)
        return cls(source, feature_names(source))

    def moments(self, columns: Array) -> Moments:
        """Return the moments of these columns, in one pass."""
        return summed(partial(_moments, self._picker(), columns), self.source)

    def values(self, columns: Array) -> Array:
        """Return these columns, in one pass. Rows that were left out are NaN."""
        return np.concatenate(summed(partial(_values, self._picker(), columns), self.source))

    def _picker(self) -> "_Picker":
        return _Picker(self.source.layout, self.operation)


class _Picker(NamedTuple):
    layout: Layout
    operation: Operation | None

    def __call__(self, block: Block, columns: Array) -> Array:
        check_finite(block.values, self.layout, block.place.start)
        return (self.operation(block.values) if self.operation else block.values)[:, columns]


def before_after(est: Any, X: Any) -> tuple[Side, Side]:
    """Return the columns of X, and those of its scores."""
    model = model_of(est)
    source = model.open(X)
    transform = Transform(model.map, (model.map.n_outputs,), DOUBLE, DOUBLE)
    return Side(source, feature_names(model)), Side(source, _score_names(model), transform)


def score_whiteness(est: Any, X: Any) -> float:
    """Return the `whiteness` of the scores of X, in the directions that are not null."""
    model = model_of(est)
    after = before_after(model, X)[1]
    columns = np.arange(len(after.names))
    if model.spectrum.units.rows > len(columns):
        require_square(len(columns))
        scores: Any = after.moments(columns)
    else:
        scores = after.values(columns)
    return whiteness(scores, model.spectrum.rank, ddof=model.settings.ddof, missing="drop")


def _score_names(model: Model) -> tuple[str, ...]:
    if model.map.keeps_shape:
        return feature_names(model)
    # Null components hold only rounding, whose correlations would look real.
    return tuple(map(component_name, range(model.spectrum.rank)))


def _moments(pick: _Picker, columns: Array, block: Block) -> Moments:
    part = ArrayRows(pick(block, columns))
    part.weights = block.weights
    return part.moments(precise=True)


def _values(pick: _Picker, columns: Array, block: Block) -> list[Array]:
    values = pick(block, columns)
    return [values if block.weights is None else np.where(block.weights[:, None], values, np.nan)]
