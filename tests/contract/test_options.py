"""Every kind of input with missing values, weights and scaling: same numbers, solver and passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sphering
from tests.contract.kinds import KINDS
from tests.data import correlated
from tests.gpus import to_numpy

# Rows, columns, and the solver to ask for. Lanczos is for jobs too large to test, so it is named.
JOBS = {"tall": (240, 9, "auto"), "wide": (24, 300, "auto"), "few": (150, 70, "arpack")}
K = 3


def job(name, missing, weighted):
    rows, width, solver = JOBS[name]
    random = np.random.default_rng(0)
    X = correlated(rows, width) + random.normal(size=(rows, K)) @ random.normal(size=(K, width))
    if missing != "error":
        X[[2, 11, 11], [1, 0, 5]] = np.nan
    return X, random.integers(4, size=rows) if weighted else None, solver


def by_svd(X, weights, scale):
    """Return the leading variances of the complete rows, each as often as its weight says."""
    X = X if weights is None else X.repeat(weights, axis=0)
    X = X[~np.isnan(X).any(axis=1)]
    Y = (X - X.mean(axis=0)) / (X.std(axis=0, ddof=1) if scale else 1)
    return np.linalg.svd(Y, compute_uv=False)[:K] ** 2 / (len(X) - 1)


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize("missing", ["error", "drop", "impute"])
@pytest.mark.parametrize("kind", KINDS)
def test_options_keep_the_solver_and_the_passes(kind, missing, name, tmp_path, tune):
    tune(small_cells=0, dense_transform_density=1, device_matrix_size=0)
    wrap = lambda X: KINDS[kind](X, tmp_path)  # noqa: E731
    clean, _, solver = job(name, "error", False)
    plain = sphering.PCA(K, svd_solver=solver).fit(wrap(clean)).plan_
    for weighted, scale in [(False, True), (True, False), (True, True)]:
        X, weights, _ = job(name, missing, weighted)
        settings = {"missing": missing, "scale": scale, "svd_solver": solver}
        pca = sphering.PCA(K, **settings).fit(wrap(X), sample_weight=weights)
        on_array = sphering.PCA(K, **settings).fit(X, sample_weight=weights)
        assert pca.plan_.solver == plain.solver
        if missing == "impute":
            assert pca.plan_.passes <= 1.5 * on_array.plan_.passes
            assert_allclose(pca.explained_variance_, on_array.explained_variance_, rtol=1e-5)
        else:
            # The passes of Lanczos follow the spectrum, which the options change.
            assert pca.plan_.passes <= plain.passes + 2 * (solver == "arpack")
            assert_allclose(pca.explained_variance_, by_svd(X, weights, scale), rtol=1e-8)
    assert_allclose(to_numpy(pca.transform(wrap(X))), on_array.transform(X), atol=1e-3)
