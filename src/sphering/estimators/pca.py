"""Principal component analysis."""

from typing import Any

import numpy as np

from sphering.containers import on_host
from sphering.core import likelihood
from sphering.core.precision import Array, fits_single
from sphering.estimators.spectral import SpectralEstimator
from sphering.model import Model
from sphering.model.fitting import warn_if_suspect
from sphering.runtime import memory


class PCA(SpectralEstimator):
    """Principal component analysis, exact by default. It replaces scikit-learn's.

    Scores are Z = (X − mean_) / scale_ @ components_.T, and `whiten` divides each by its standard
    deviation.

    Parameters
    ----------
    n_components : int, float or str, optional
        A count, the fraction of the variance to exceed, or a rule: "parallel", "gavish-donoho",
        "kaiser", "broken-stick" or "mle". By default, min(n, d).
    whiten : bool, default=False
        Give the scores unit variance.
    scale : bool, default=False
        Standardise the columns first. Use it when they are in different units.
    center : bool, default=True
        Subtract the mean. Without it, variances are mean squares about zero.
    ddof : float, default=1
        Variances have divisor n − ddof.
    sample_axis : {0, 1}, default=0
        With 1, data is taken and returned with its features in rows.
    missing : {"error", "drop", "impute"}, default="error"
        What to do about NaN cells. "drop" fits the complete rows, and gives the others NaN results.
        "impute" estimates them by regularised iterative PCA, in new rows too.
    input_precision : {"float64", "float32", "float16", "bfloat16"}, optional
        The coarsest type that the data was ever stored in, if that is coarser than its own.
        Directions within that type's rounding are null, and `transform` accepts input of that type.
    svd_solver : {"auto", "covariance_eigh", "gram", "arpack", "full", "randomized"}
        "auto" picks the quickest exact route; see `plan_`. Only "randomized" approximates.
    tol : float, default=0
        For "arpack", the relative residual to stop at, if that is stricter than the promised
        accuracy. With 0, rounding.
    iterated_power : int or "auto", default="auto"
    n_oversamples : int, default=10
        For "randomized", the number of power iterations and of spare vectors.
    random_state : int or generator, optional
        The start of the iterative solvers. None means a fixed seed, so fits repeat.
    copy, power_iteration_normalizer
        Accepted for scikit-learn's sake. Input is never changed, and iterations use QR.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import sphering
    >>> X = load_iris().data
    >>> pca = sphering.PCA(2).fit(X)
    >>> pca.explained_variance_ratio_.round(3)
    array([0.925, 0.053])
    >>> pca.reconstruct(X[:1]).round(1)
    array([[5.1, 3.5, 1.4, 0.2]])
    """

    __module__ = "sphering"  # What a pickle names.

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        scale: bool = False,
        center: bool = True,
        ddof: float = 1,
        sample_axis: int = 0,
        missing: str = "error",
        input_precision: str | None = None,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.scale = scale
        self.center = center
        self.ddof = ddof
        self.sample_axis = sample_axis
        self.missing = missing
        self.input_precision = input_precision
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.copy = copy

    @property
    def model_(self) -> Model:
        """The fitted model, in float64. As in scikit-learn, it follows a change of `whiten`."""
        model = super().model_
        if model.settings.whiten == self.whiten:
            return model
        return model.cached(("whiten", self.whiten), lambda: _rewhitened(model, self.whiten))

    def get_covariance(self) -> Array:
        """Return the covariance of probabilistic PCA, of shape (d, d), in the original units."""
        self._require_square()
        return self._narrowed(likelihood.covariance(self._spectrum))

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`, with null directions at their columns' scale."""
        self._require_square()
        return self._narrowed(likelihood.precision(self._spectrum))

    def score_samples(self, X: Any) -> Any:
        """Return the log-likelihood of each row under probabilistic PCA, of shape (n,)."""
        return self.model_.log_density(X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`, over the rows that `missing="drop"` leaves."""
        scores = on_host(self.score_samples(X))
        # Stacked, the two sums of a lazy array take one pass.
        total, count = np.asarray(np.stack([np.nansum(scores), np.sum(~np.isnan(scores))]))
        if not count:
            raise ValueError("X has 0 sample(s) with all their cells. Pass some complete rows.")
        return float(total / count)

    def _require_square(self) -> None:
        width = self.n_features_in_
        job = f"A {width:,} × {width:,} matrix"
        memory.require(24 * width**2, job, "Use components_ and noise_variance_, its factors.")

    def _narrowed(self, matrix: Array) -> Array:
        return matrix.astype(self._dtype()) if fits_single(matrix.diagonal()) else matrix


def _rewhitened(model: Model, whiten: bool) -> Model:
    changed = model.with_whiten(whiten)
    warn_if_suspect(changed.settings, changed.found)
    return changed
