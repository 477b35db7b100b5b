"""Some columns of the data, and of its scores, without holding the others."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sphering.containers import open_data
from sphering.core.layout import Layout
from sphering.core.moments import Moments
from sphering.core.operations import Operation, Transform
from sphering.core.precision import DOUBLE, Array
from sphering.diagnostics.projection import component_name, feature_names, model_of
from sphering.diagnostics.whiteness import whiteness
from sphering.model import Model
from sphering.runtime import memory
from sphering.sources.checks import check_finite
from sphering.sources.protocol import Block, Source


class Side(NamedTuple):
    """The columns of `source` or, if there is an `operation`, those of its results."""

    source: Source
    names: tuple[str, ...]
    operation: Operation | None = None

    @classmethod
    def of(cls, X: Any) -> "Side":
        """Return the columns of any input that `fit` takes."""
        data = open_data(X)
        return cls(data.source, feature_names(data))

    def moments(self, columns: Array) -> Moments:
        """Return the moments of these columns, in one pass."""
        return self.source.sum_blocks(partial(_moments, self._picker(), columns))

    def values(self, columns: Array) -> Array:
        """Return these columns, in one pass. Rows that were left out are NaN."""
        return np.concatenate(self.source.sum_blocks(partial(_values, self._picker(), columns)))

    def _picker(self) -> "_Picker":
        return _Picker(self.source.traits.layout, self.operation)


class _Picker(NamedTuple):
    layout: Layout
    operation: Operation | None

    def __call__(self, block: Block, columns: Array) -> Array:
        check_finite(block.values, self.layout, block.place.start)
        return (self.operation(block.values) if self.operation else block.values)[:, columns]


def before_after(est: Any, X: Any) -> tuple[Side, Side]:
    """Return the columns of X, and those of its scores."""
    model = model_of(est)
    source = model.open(X).source
    transform = Transform(model.map, (model.map.n_outputs,), DOUBLE, DOUBLE)
    return Side(source, feature_names(model)), Side(source, _score_names(model), transform)


def score_whiteness(est: Any, X: Any) -> float:
    """Return the `whiteness` of the scores of X, in the directions that are not null."""
    model = model_of(est)
    after = before_after(model, X)[1]
    columns = np.arange(len(after.names))
    if model.spectrum.stats.rows > len(columns):
        memory.require_moments(len(columns))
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
    return open_data(pick(block, columns), 0, block.weights).source.moments(precise=True)


def _values(pick: _Picker, columns: Array, block: Block) -> list[Array]:
    values = pick(block, columns)
    return [values if block.weights is None else np.where(block.weights[:, None], values, np.nan)]
