"""On Windows and Apple's processors longdouble equals float64, yet LAPACK and BLAS refuse it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import sphering

KINDS = {"array": np.asarray, "frame": pd.DataFrame, "csr": sparse.csr_array}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["covariance_eigh", "gram", "arpack", "full"])
@pytest.mark.parametrize("shape", [(50, 6), (12_000, 6), (60, 1200)])
def test_each_solver(kind, solver, shape):
    X = np.random.default_rng(0).normal(size=shape) / np.arange(1, shape[1] + 1)
    expected = sphering.PCA(2).fit_transform(X)
    pca, data = sphering.PCA(2, svd_solver=solver), KINDS[kind](X.astype("g"))
    assert_allclose(pca.fit_transform(data), expected, atol=1e-4)
    assert_allclose(pca.transform(data, out=np.empty(expected.shape, "g")), expected, atol=1e-4)


@pytest.mark.parametrize("rows", [20, 3000])
@pytest.mark.parametrize(
    "whitener",
    [
        sphering.Whitener("cholesky", epsilon=0.1),
        sphering.Whitener(),
        sphering.BlockWhitener(2),
        sphering.ConvWhitener(3),
    ],
    ids=repr,
)
def test_weights_and_inverses(whitener, rows):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(rows, 6, 6)), random.random(rows)
    expected = whitener.fit_transform(X, sample_weight=weights)
    white = whitener.fit_transform(X.astype("g"), sample_weight=weights.astype("g"))
    assert_allclose(white, expected, atol=1e-8)
    assert_allclose(whitener.inverse_transform(white.astype("g")), X, atol=1e-6)


def test_a_given_covariance():
    moments = sphering.Moments.from_covariance(np.array([[2, 1], [1, 2]], "g"), np.ones(2, "g"), 9)
    assert_allclose(sphering.PCA().fit(moments).explained_variance_, [3, 1])
