"""The fitted attributes of an estimator that has one spectrum."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sphering.core.precision import DOUBLE, SINGLE, Array, DType, fits_single
from sphering.core.spectrum import Spectrum
from sphering.diagnostics import meaning
from sphering.diagnostics.loss import Loss, loss
from sphering.diagnostics.outliers import Outliers, outliers
from sphering.diagnostics.summary import VarianceTable, summary
from sphering.estimators.base import Estimator
from sphering.model import Model, Plan, Settings, fit, running

# Matrices in the attributes' type, made once for each model. They are kept outside the estimator,
# whose state must not change when it is read.
_matrices: WeakKeyDictionary[Model, dict[str, Array]] = WeakKeyDictionary()


class SpectralEstimator(Estimator[Model]):
    """Attributes are read-only views of the model; float32 for float32 input, if they fit."""

    @property
    def components_(self) -> Array:
        """The axes, as orthonormal rows of shape (k, d), each with its largest entry positive."""
        return self._matrix("components", lambda: self._spectrum.axes)

    @property
    def explained_variance_(self) -> Array:
        """The variance along each axis, descending, of shape (k,). That of a null axis is 0."""
        return self._shown(self._spectrum.variances)

    @property
    def explained_variance_ratio_(self) -> Array:
        """Each axis's share of the total variance, of shape (k,)."""
        return self._shown(self._spectrum.ratios)

    @property
    def singular_values_(self) -> Array:
        """The singular values of the centred data, of shape (k,)."""
        spectrum = self._spectrum
        return self._shown(np.sqrt(spectrum.variances) * np.sqrt(spectrum.units.divisor))

    @property
    def noise_variance_(self) -> float:
        """The dropped variance, spread over all d − k dropped directions."""
        return self._dtype().type(self._spectrum.noise_variance)

    @property
    def mean_(self) -> Array:
        """What is subtracted from each column, of shape (d,); zeros with `center=False`."""
        return self._shown(self._spectrum.units.centre)

    @property
    def scale_(self) -> Array:
        """What each column is divided by, of shape (d,); ones unless they are standardised."""
        return self._shown(self._spectrum.units.scale)

    @property
    def n_components_(self) -> int:
        """The number of components kept, k."""
        return len(self._spectrum.variances)

    @property
    def rank_(self) -> int:
        """How many of the kept components are not null."""
        return self._spectrum.rank

    @property
    def n_samples_(self) -> float:
        """The number of rows fitted, or the sum of their weights."""
        count = self._spectrum.units.weight
        return int(count) if count.is_integer() else count

    @property
    def plan_(self) -> Plan:
        """Which solver was used, why, and its passes and memory."""
        return self.model_.plan

    @property
    def correlations_(self) -> Array:
        """The correlation of each feature with each component, of shape (d, k)."""
        return self._matrix("correlations", lambda: meaning.correlations(self))

    def summary(self) -> VarianceTable:
        """Return the components' variances and shares, as a table for a terminal or a notebook."""
        return summary(self)

    def contributions(self, X: Any = None) -> Array:
        """Return the share of each component's variance that each feature gives, of shape (d, k).

        With X, return the share that each of its rows gives, of shape (n, k).
        """
        return meaning.contributions(self, X)

    def qualities(self, X: Any = None) -> Array:
        """Return the share of each feature that each component represents (cos²), of shape (d, k).

        With X, return that of each of its rows, of shape (n, k).
        """
        return meaning.qualities(self, X)

    def loss(self, X: Any) -> Loss:
        """Return the squared error of the way back: `by_k`, `by_feature` and `by_row`."""
        return loss(self, X)

    def outliers(
        self, X: Any, alpha: float = 0.01, *, fitted: Any = None, sample_weight: Any = None
    ) -> Outliers:
        """Return each row's Hotelling's `t2` and residual `q`, with `t2_limit` and `q_limit`.

        Parameters
        ----------
        X : array-like of shape (n, d), or any other rows that `fit` takes
        alpha : float, default=0.01
            The share of Gaussian rows that each limit flags.
        fitted : rows, optional
            The fitted rows. Q's limit needs them only if the solver sought just the leading
            components, and X is not those rows.
        sample_weight : array-like, optional
            The weights that the fitted rows had: those of `fitted` or, without it, of X.
        """
        return outliers(self, X, alpha, fitted=fitted, sample_weight=sample_weight)

    @property
    def _spectrum(self) -> Spectrum:
        return self.model_.spectrum

    def _fit(self, settings: Settings, X: Any, sample_weight: Any = None) -> Model:
        return fit(settings, X, sample_weight)

    def _add(self, X: Any, sample_weight: Any) -> running.Running:
        return running.add(self._fitted, self._settings(), X, sample_weight)

    def _dtype(self) -> DType:
        spectrum = self._spectrum
        if spectrum.units.layout.dtype.type is not np.float32:
            return DOUBLE
        sizes = np.concatenate(
            [spectrum.stand_ins, spectrum.units.scale, [spectrum.noise_variance]]
        )
        return SINGLE if fits_single(sizes) else DOUBLE

    def _shown(self, values: Array) -> Array:
        # A change to an attribute would not reach the map, so it is refused rather than ignored.
        shown = values.astype(self._dtype(), copy=False).view()
        shown.flags.writeable = False
        return shown

    def _matrix(self, name: str, make: Callable[[], Any]) -> Array:
        made = _matrices.setdefault(self.model_, {})
        if name not in made:
            made[name] = self._shown(make())
        return made[name]
