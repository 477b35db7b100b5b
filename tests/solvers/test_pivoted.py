import numpy as np
import pytest
from numpy.testing import assert_allclose

from sphering import PCA
from tests.data import variances


@pytest.mark.parametrize("solver", ["full", "gram"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_repeated_wide_rows_in_mixed_units_keep_their_leading_axes(solver, count):
    for seed in range(10):
        random = np.random.default_rng(seed)
        X = (random.normal(size=(5, 300)) * 10 ** random.uniform(-6, 6, 300))[np.arange(12) % 5]
        pca, expected = PCA(count, svd_solver=solver).fit(X), variances(X)[:4]
        assert_allclose(pca.explained_variance_, expected[:count], rtol=1e-6)
        assert_allclose(pca.noise_variance_, expected[count:].sum() / (300 - count), rtol=1e-6)


@pytest.mark.parametrize("solver", ["gram", "full"])
def test_the_rounding_of_large_columns_does_not_pass_for_variance_in_small_ones(solver):
    random = np.random.default_rng(0)
    X = random.normal(size=(34, 6)) @ random.normal(size=(6, 51))
    X[:, :10] *= 1e17
    pca = PCA(svd_solver=solver).fit(X)
    assert pca.rank_ == 6
    assert_allclose(pca.explained_variance_[:6], variances(X)[:6])
