"""A fitted model with one spectrum, for the estimators and the command line alike."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from operator import call
from typing import Any

import numpy as np

from sphering.core import likelihood
from sphering.core.caching import cached_property
from sphering.core.imputer import Imputer
from sphering.core.layout import Layout
from sphering.core.maps import Map
from sphering.core.moments import Moments
from sphering.core.operations import Transform
from sphering.core.precision import Array, DType, output_type
from sphering.core.spectrum import Spectrum
from sphering.core.whitening import Cholesky, build_map
from sphering.model.fitted import Fitted, Sized
from sphering.model.planner import Plan
from sphering.model.settings import Settings
from sphering.solvers import covariance
from sphering.sources import as_source, zero_column
from sphering.sources.base import Source
from sphering.sources.gaps import mended
from sphering.sources.rows import is_small
from sphering.sources.sharing import between_passes
from sphering.sources.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Model(Fitted):
    """What a fit found, in float64. It never changes, so threads can share it.

    Attributes
    ----------
    found : Spectrum or Cholesky
        The components kept, after any shrinkage; or a factor, if the map needs no more.
    shrinkage : float
        The amount that was applied.
    moments : Moments or None
        Those of the fitted rows, if the solver summed them; `partial_fit` goes on from them.
    from_moments : bool
        Whether the moments are all that the fit saw, as with `partial_fit`.
    stored_map : Map or None
        The map as a file held it. A fresh fit builds its own when it is first used.
    imputer : Imputer or None
        What fills missing cells, with `missing="impute"`.
    """

    settings: Settings
    found: Spectrum | Cholesky
    plan: Plan
    shrinkage: float = 0.0
    moments: Moments | None = None
    from_moments: bool = False
    stored_map: Map | None = None
    imputer: Imputer | None = None

    @property
    def layout(self) -> Layout:
        """The fitted columns."""
        return self.found.units.layout

    @cached_property
    def spectrum(self) -> Spectrum:
        """The components kept. After a fit that found only a factor, the first use finds them."""
        return self.found if isinstance(self.found, Spectrum) else self._decomposed()

    @cached_property
    def map(self) -> Map:
        """Both directions."""
        return self.stored_map or self._built(call)

    def _built(self, run: Callable[..., tuple[Array, ...]]) -> Map:
        settings, found = self.settings, self.found
        with between_passes(found.units.rows, self.layout.width):
            if isinstance(found, Cholesky):
                return found.map()
            ridge = settings.epsilon + settings.relative_epsilon * found.variances.max(initial=0)
            return build_map(
                found,
                settings.form,
                power=settings.exponent,
                ridge=float(ridge),
                keep_rest=settings.n_components is None,
                run=run,
            )

    @cached_property
    def complete(self) -> Spectrum:
        """The spectrum with the dropped axes too, if the moments can give them; else as it is."""
        if self.moments is None or self.shrinkage or not self.spectrum.residual:
            return self.spectrum
        return self._decomposed()

    def _decomposed(self) -> Spectrum:
        assert self.moments is not None
        request = self.settings._replace(n_components=None).request()
        return covariance.solve(Summary(self.moments), request).spectrum

    @cached_property
    def all_variances(self) -> Array | None:
        """All d variances, kept or dropped; None if the solver sought only the leading ones."""
        every = self.spectrum.all_variances
        return self.complete.all_variances if every is None else every

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one sample's scores."""
        return self.layout.shape if self.map.keeps_shape else (self.map.n_outputs,)

    @cached_property
    def _sized(self) -> Sized:
        return Sized(self.map, self.layout.shape, self.output_shape)

    def output_names(self, input_names: tuple[str, ...] | None = None) -> tuple[str, ...]:
        """Name the scores: as their columns are named if each has one, and by number if not."""
        if self.settings.form.startswith("pca"):
            prefix = "whitener" if self.settings.method else "pca"
            return tuple(f"{prefix}{k}" for k in range(len(self.spectrum.variances)))
        names = input_names or self.layout.names
        return names or tuple(f"x{j}" for j in range(self.layout.width))

    def transform(self, X: Any, out: Any = None) -> Any:
        """Return the scores of the rows of X."""
        # A server passes a row at a time, and opening a source would take longer than the product.
        if type(X) is np.ndarray and out is None and X.size and is_small(X.size):
            operation = self._ready.get((X.dtype, X.shape[1:])) or self._make_ready(X)
            if operation is not None and (scores := operation.attempt(X)) is not None:
                return scores
        return super().transform(X, out)

    @cached_property
    def _ready(self) -> dict[tuple[DType, tuple[int, ...]], Transform]:
        """The operation for each type and shape of sample that `_make_ready` has accepted."""
        return {}

    def _make_ready(self, X: Array) -> Transform | None:
        """Return the operation for X, if it is a table of numbers that needs no other check."""
        is_table = X.ndim == 2 and X.shape[1:] == self.layout.shape
        if self.settings.sample_axis or not is_table or X.dtype.kind not in "biuf":
            return None
        operation = Transform(self.map, self.output_shape, X.dtype, output_type(X.dtype))
        return self._ready.setdefault((X.dtype, X.shape[1:]), operation)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the caches out of a pickle, but for the map, which is slow to build."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"stored_map": self.__dict__.get("map", self.stored_map)}

    def log_density(self, X: Any) -> Any:
        """Return each row's log-likelihood under probabilistic PCA, in float64."""
        return self.open(X).apply(likelihood.LogDensity(self.spectrum))

    def sized(self, given: Layout) -> Sized:
        return self._sized

    def open(self, X: Any) -> Source:
        """Return X as a source, if it has the fitted columns."""
        source = as_source(X, None, self.settings.sample_axis)
        self.layout.check(source.layout, "Whitener" if self.settings.method else "PCA")
        is_built = self.stored_map is not None or "map" in self.__dict__
        if not is_built and source.device and source.device.takes(self.layout.width):
            self.__dict__["map"] = self._built(source.device.run)
        return source if self.settings.missing == "error" else mended(source, self.imputer)

    def _open_scores(self, Z: Any) -> Source:
        if not self.map.n_outputs:
            # Scores of no columns are the one input that may have none.
            axis = self.settings.sample_axis
            if np.ndim(Z) == 2 and not np.shape(Z)[1 - axis]:
                return as_source(zero_column(Z, axis))
        source = as_source(Z, None, self.settings.sample_axis)
        given = source.layout
        if given.width != self.map.n_outputs:
            raise ValueError(
                f"Z has {given.width} columns, and this model's scores have {self.map.n_outputs}. "
                "Pass what transform returned; to leave a component out, set its column to zero."
            )
        self._check_scores(given, self.output_shape)
        return mended(source, None) if self.settings.missing == "drop" else source
