"""What the estimators share: scikit-learn's protocol, laid over a `Model`."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from sklearn import get_config
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if

from sphering.core.layout import Layout
from sphering.core.precision import Array
from sphering.core.units import TooFewRowsError
from sphering.files import local_model_file
from sphering.model import Model, Settings
from sphering.model.local import LocalModel
from sphering.model.local_fitting import LocalRunning
from sphering.model.running import Running, can_run
from sphering.sources import as_source, is_batches
from sphering.sources.frames import load_pandas, to_frame

_CONTAINERS = ("default", "pandas", "polars")
_RUNNING = (Running, LocalRunning)

Kind = TypeVar("Kind", bound=Model | LocalModel)


class Estimator(TransformerMixin, BaseEstimator, Generic[Kind], auto_wrap_output_keys=None):  # type: ignore[misc,call-arg]
    """The fitted state is one attribute, which a fit replaces only once it has succeeded."""

    __metadata_request__transform = {"out": UNUSED}  # noqa: RUF012
    __metadata_request__inverse_transform = dict.fromkeys(("Z", "dtype", "out"), UNUSED)

    _fitted: Any = None  # A model, or a running fit.

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of X, and forget any earlier fit.

        Parameters
        ----------
        X : array-like of shape (n, d) or (n, ...), frame, sparse matrix, Batches or Moments
            It is never changed.
        y : ignored
        sample_weight : array-like of shape (n,), optional
            How many copies of each row to count.
        """
        self._fitted = self._fit(self._settings(), X, sample_weight)
        return self

    @available_if(lambda self: can_run(getattr(self, "missing", None)))  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the rows of X to the fit. Takes what `fit` does, down to one row.

        This only adds to the moments. They are decomposed when a result is next asked for.
        """
        self._fitted = self._add(X, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit X, and return its scores. The same as `fit` and then `transform`."""
        settings = self._settings()
        settings.check()
        source = as_source(X, sample_weight, settings.sample_axis)
        if not source.rereadable:
            raise ValueError(
                "fit_transform reads X twice, and this X can be read only once. Pass "
                "Batches(function), or call fit and then transform."
            )
        fitted = self._fit(settings, source)
        scores = fitted.transform(source)
        like = source if is_batches(X) else X
        self._fitted = fitted
        return self._framed(scores, like, fitted.transform, scores=True)

    def transform(self, X: Any, out: Any = None) -> Any:
        """Return the scores of the rows of X, of shape (n, k).

        They are float32 if that holds every value of X's type, and float64 otherwise.

        Parameters
        ----------
        X : array-like of shape (n, d), or any other rows that `fit` takes
        out : array, optional
            Where to write them, in its own type: an array, a memory map, or X itself.
        """
        run = self.model_.transform
        return run(X, out) if out is not None else self._result(run, X, scores=True)

    def inverse_transform(self, Z: Any, dtype: DTypeLike | None = None, out: Any = None) -> Any:
        """Return the rows that have the scores Z, in the original units and shape.

        If components were dropped, these are the least-squares reconstructions.

        Parameters
        ----------
        Z : array-like of shape (n, k)
        dtype : data type, optional
            The type of the result. For an integer type, values are rounded and clipped.
        out : array, optional
            Where to write the result, in its own type.
        """
        run = partial(self.model_.inverse_transform, dtype=dtype)
        return run(Z, out=out) if out is not None else self._result(run, Z, scores=False)

    def reconstruct(self, X: Any) -> Any:
        """Return `inverse_transform(transform(X))`, without holding the scores."""
        run = self.model_.reconstruct
        return self._result(run, X, scores=False)

    def reconstruction_error(self, X: Any) -> Any:
        """Return each row's squared distance from its reconstruction, in the original units."""
        return self.model_.reconstruction_error(X)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, as an `.npz` file that `sphering.load` reads."""
        local_model_file.save(self.model_, path)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the scores. ZCA and Cholesky keep the names of the columns."""
        layout, names = self._layout(), None
        if input_features is not None:
            names = tuple(map(str, input_features))
            if layout.names not in (None, names):
                raise ValueError("input_features is not equal to feature_names_in_. Leave it out.")
            if len(names) != layout.width:
                raise ValueError(
                    f"input_features should have length equal to number of features "
                    f"({layout.width}), got {len(names)}."
                )
        return np.array(self.model_.output_names(names), dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what both directions return: "default" for arrays, "pandas" or "polars"."""
        if transform is not None:
            if transform not in _CONTAINERS:
                raise ValueError(
                    f"transform={transform!r} is not allowed. Pass one of {_CONTAINERS}."
                )
            if transform == "pandas":
                load_pandas()
            # `clone` copies the attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    @property
    def model_(self) -> Kind:
        """The fitted model, in float64."""
        fitted = self._state()
        if not isinstance(fitted, _RUNNING):
            return fitted
        try:
            return fitted.model  # type: ignore[return-value]
        except TooFewRowsError as error:
            raise NotFittedError(f"partial_fit has not seen enough rows yet. {error}") from None

    @property
    def n_features_in_(self) -> int:
        """The number of features, d."""
        return self._layout().width

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns. It exists only if they had any."""
        if (names := self._layout().names) is None:
            raise AttributeError("feature_names_in_ exists only if the fitted columns had names.")
        return np.array(names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = getattr(self, "missing", "error") != "error"
        tags.input_tags.sparse = True
        return tags

    def _fit(self, settings: Settings, X: Any, sample_weight: Any = None) -> Kind:
        raise NotImplementedError

    def _add(self, X: Any, sample_weight: Any) -> Running | LocalRunning:
        raise NotImplementedError

    def _settings(self) -> Settings:
        given = self.__dict__
        values = [given.get(*field) for field in Settings._field_defaults.items()]
        # A NumPy scalar, as from a grid search, would force its own precision on the arithmetic.
        return Settings._make([x.item() if isinstance(x, np.generic) else x for x in values])

    def _state(self) -> Any:
        if self._fitted is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit(X) first."
            )
        return self._fitted

    def _layout(self) -> Layout:
        return self._state().layout

    def _library(self) -> str:
        config = self.__dict__.get("_sklearn_output_config")
        return config["transform"] if config else get_config()["transform_output"]

    def _result(self, run: Callable[[Any], Any], X: Any, *, scores: bool) -> Any:
        """Return `run(X)` in the container that `set_output` asks for."""
        if self._library() == "default":
            return run(X)
        # A stream gathers its batches' labels as it is read.
        like = as_source(X, None, self.model_.settings.sample_axis) if is_batches(X) else X
        return self._framed(run(like), like, run, scores=scores)

    def _framed(self, values: Any, like: Any, run: Callable[[Any], Any], *, scores: bool) -> Any:
        """Return `values`, which are `run(like)`, in the container that `set_output` asks for."""
        library = self._library()
        # A Dask frame cannot have its samples in columns.
        is_lazy = (
            library == "pandas" and hasattr(values, "dask") and not self.model_.settings.sample_axis
        )
        if library == "default" or not (isinstance(values, np.ndarray) or is_lazy):
            return values
        fitted = self.model_
        names = fitted.output_names() if scores else fitted.layout.names
        if is_lazy:
            from sphering.sources.lazy.frames import to_lazy_frame

            return to_lazy_frame(values, names, like, run)
        return to_frame(values, names, library, like, bool(fitted.settings.sample_axis))
