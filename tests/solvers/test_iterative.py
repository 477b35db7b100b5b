from numpy.testing import assert_allclose
from scipy import sparse

import sphering
from tests.data import exact, variances


def test_a_tiny_residual_of_large_sparse_data_is_estimated(tune):
    tune(max_densified_cells=0, small_cells=0)
    X = exact(300, 3, 2, 1, *[1e-7] * 60, width=100)
    pca = sphering.PCA(3, svd_solver="arpack").fit(sparse.csr_array(X))
    assert_allclose(pca.noise_variance_, variances(X)[3:].mean(), rtol=0.1)
