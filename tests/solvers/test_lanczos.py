import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from sphering import PCA
from tests.data import variances


@pytest.mark.parametrize("seed", range(4))
def test_sparse_float32_columns_of_two_values_are_exact(seed):
    random = np.random.default_rng(seed)
    common, own = random.random((75_000, 1)) < 0.5, random.random((75_000, 3)) < 0.5
    cells = np.where(random.random(own.shape) < 0.04, own, common)
    X = (cells * random.uniform(0.5, 2)).astype(np.float32)
    pca = PCA(2, svd_solver="arpack").fit(scipy.sparse.csr_array(X))
    assert_allclose(pca.explained_variance_, variances(X)[:2], rtol=1e-5)
