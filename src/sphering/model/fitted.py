"""What every fitted model does with its map: the way there and the way back."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sphering.core import operations
from sphering.core.layout import Layout
from sphering.core.maps import Map
from sphering.core.precision import DOUBLE, DType, output_type
from sphering.model.settings import Settings
from sphering.sources.base import Source
from sphering.sources.checks import is_tensor, numpy_type, swapped


class Sized(NamedTuple):
    """A map, and the shapes of one sample before and after it."""

    map: Map
    sample_shape: tuple[int, ...]
    score_shape: tuple[int, ...]


class Fitted(ABC):
    """Applies a map to any input. A kind of model says which input it takes, and by which map."""

    settings: Settings

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """The fitted columns."""

    @abstractmethod
    def output_names(self, input_names: tuple[str, ...] | None = None) -> tuple[str, ...]:
        """Name the scores."""

    @abstractmethod
    def open(self, X: Any) -> Source:
        """Return X as a source, or refuse samples that this model cannot take."""

    @abstractmethod
    def _open_scores(self, Z: Any) -> Source:
        """Return Z as a source, or refuse what cannot be this model's scores."""

    @abstractmethod
    def sized(self, given: Layout) -> Sized:
        """Return the map for opened samples, or scores, of this layout."""

    def transform(self, X: Any, out: Any = None) -> Any:
        """Return the scores of the rows of X."""
        source = self.open(X)
        given, (map, _, shape) = source.layout.dtype, self.sized(source.layout)
        dtype = output_type(given) if out is None else _result_type(given, None, out, "f")
        return self._apply(source, operations.Transform(map, shape, given, dtype), out)

    def inverse_transform(self, Z: Any, dtype: DTypeLike | None = None, out: Any = None) -> Any:
        """Return the rows that have the scores Z; rounded and clipped for an integer type."""
        source = self._open_scores(Z)
        given, (map, shape, _) = source.layout.dtype, self.sized(source.layout)
        result = _result_type(given, dtype, out, "biuf")
        return self._apply(source, operations.Restore(map, shape, given, result), out)

    def reconstruct(self, X: Any) -> Any:
        """Return what is left of X after the way there and back."""
        source = self.open(X)
        given, (map, shape, _) = source.layout.dtype, self.sized(source.layout)
        operation = operations.Reconstruct(map, shape, given, output_type(given))
        return self._apply(source, operation, None)

    def reconstruction_error(self, X: Any) -> Any:
        """Return each row's squared distance from its reconstruction, in float64."""
        source = self.open(X)
        return source.apply(operations.Loss(self.sized(source.layout).map, (), DOUBLE, DOUBLE))

    def _check_scores(self, given: Layout, shape: tuple[int, ...]) -> None:
        # Scores are often renamed, so names count only if they are ours in another order.
        names = self.output_names() if given.names else None
        ours = names if names and set(names) == set(given.names or ()) else None
        given._replace(shape=shape, names=ours).check(given, "inverse_transform")

    def _apply(self, source: Source, operation: operations.Operation, out: Any) -> Any:
        if out is not None and source.device is None and is_tensor(out):
            raise TypeError("out is a tensor, and X is not. Pass two tensors, or two arrays.")
        if not self.settings.sample_axis:
            return source.apply(operation, out)
        if out is None:
            return swapped(source.apply(operation))
        if not (isinstance(out, np.ndarray) or is_tensor(out)):
            raise TypeError("With sample_axis=1, out must be an array, a tensor or a memory map.")
        source.apply(operation, swapped(out))
        return out


def unwrapped(est: Any) -> Any:
    """Return the `model_` of anything that has one, and anything else as it is."""
    # An estimator that is not fitted says so by an AttributeError, which a default would hide.
    return est.model_ if hasattr(type(est), "model_") else getattr(est, "model_", est)


def _result_type(given: DType, dtype: DTypeLike | None, out: Any, kinds: str) -> DType:
    """Return the type that `dtype` and `out` ask for, if they agree and it is one of `kinds`."""
    if out is not None and not hasattr(out, "dtype"):
        raise TypeError(f"out is a {type(out).__name__}. Pass an array.")
    if dtype is not None and out is not None and numpy_type(dtype) != numpy_type(out.dtype):
        raise ValueError(
            f"dtype is {numpy_type(dtype)}, but out has type {out.dtype}. Pass just one."
        )
    if out is None and dtype is None:
        return output_type(given)
    result = numpy_type(dtype if out is None else out.dtype)
    if result.kind not in kinds:
        raise ValueError(f"Results cannot have type {result}. Pass float32 or float64.")
    return result
