import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from sphering import PCA
from sphering.runtime import memory
from tests.data import variances


@pytest.mark.parametrize("seed", range(4))
def test_sparse_float32_columns_of_two_values_are_exact(seed):
    random = np.random.default_rng(seed)
    common, own = random.random((75_000, 1)) < 0.5, random.random((75_000, 3)) < 0.5
    cells = np.where(random.random(own.shape) < 0.04, own, common)
    X = (cells * random.uniform(0.5, 2)).astype(np.float32)
    pca = PCA(2, svd_solver="arpack").fit(scipy.sparse.csr_array(X))
    assert_allclose(pca.explained_variance_, variances(X)[:2], rtol=1e-5)


@pytest.mark.parametrize("shape", [(60, 30), (20, 50)])
@pytest.mark.parametrize("decades", [9, 18])
def test_singular_data_in_mixed_units_goes_to_a_solver_that_factors_it(shape, decades):
    random = np.random.default_rng(0)
    X = random.normal(size=(shape[0], 6))[:, np.arange(shape[1]) % 6]
    X *= np.logspace(0, decades, shape[1])
    pca = PCA(15, svd_solver="arpack").fit(X)
    assert pca.rank_ == 6
    assert "too far apart" in pca.plan_.reason
    assert_allclose(pca.explained_variance_[:6], variances(X)[:6])


def test_one_large_column_alone_does_not_send_lanczos_away():
    X = np.random.default_rng(0).normal(size=(200, 30)).astype(np.float32)
    X[:, 0] *= 1e6
    pca = PCA(5, svd_solver="arpack").fit(X)
    assert pca.plan_.solver == "arpack"
    assert_allclose(pca.explained_variance_, variances(X)[:5], rtol=1e-4)


def test_where_that_solver_does_not_fit_standardising_helps(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 3))[:, np.arange(1400) % 3] * np.logspace(0, 18, 1400)
    monkeypatch.setattr(memory, "free_memory", lambda: 70e6)
    with pytest.raises(MemoryError, match="scale=True"):
        PCA(5).fit(X)
    assert PCA(5, scale=True).fit(X).rank_ == 3
    assert PCA(3).fit(X).rank_ == 3
