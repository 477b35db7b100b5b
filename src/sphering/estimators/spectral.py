"""The fitted attributes of an estimator that has one spectrum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sphering.core.precision import Array
from sphering.core.spectrum import Spectrum
from sphering.diagnostics import meaning
from sphering.diagnostics.loss import Loss, loss
from sphering.diagnostics.outliers import Outliers, outliers
from sphering.diagnostics.summary import VarianceTable, summary
from sphering.estimators.base import Estimator


class SpectralEstimator(Estimator):
    """What `PCA` and `Whitener` share."""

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
        return self._shown(np.sqrt(spectrum.variances) * np.sqrt(spectrum.stats.divisor))

    @property
    def noise_variance_(self) -> float:
        """The dropped variance, shared among all d − k dropped directions."""
        return self._dtype().type(self._spectrum.noise_variance)

    @property
    def mean_(self) -> Array:
        """What is subtracted from each column, of shape (d,); zeros with `center=False`."""
        return self._shown(self._spectrum.stats.mean)

    @property
    def scale_(self) -> Array:
        """What each column is divided by, of shape (d,); ones unless they are standardised."""
        return self._shown(self._spectrum.stats.scale)

    @property
    def n_components_(self) -> int:
        """The number of components kept, k."""
        return len(self._spectrum.variances)

    @property
    def n_samples_(self) -> float:
        """The number of rows fitted, or the sum of their weights."""
        count = self._spectrum.stats.weight
        return int(count) if count.is_integer() else count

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
        """Return the squared error of the reconstruction: `by_k`, `by_feature` and `by_row`."""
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
            The fitted rows. If the solver sought just the leading components, two passes over them
            set Q's limit more exactly than the fit's own estimate does.
        sample_weight : array-like, optional
            The weights that the fitted rows had: those of `fitted` or, without it, of X.
        """
        return outliers(self, X, alpha, fitted=fitted, sample_weight=sample_weight)

    @property
    def _spectrum(self) -> Spectrum:
        return self.model_.spectrum

    def _magnitudes(self) -> Array:
        spectrum = self._spectrum
        noise = [spectrum.noise_variance]
        return np.concatenate([spectrum.effective_variances, spectrum.stats.scale, noise])

    def _matrix(self, name: str, make: Callable[[], Any]) -> Array:
        return self.model_.cached(("attribute", name), lambda: self._shown(make()))
