"""Float32 products find the leading components of wide data, and float64 ones refine them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sphering
from sphering.sources.dense.columns import DenseColumns
from tests.data import centred, correlated, exact


@pytest.fixture
def products(tune, monkeypatch):
    """The types in which Gram matrices were summed, for jobs that all count as large."""
    tune(float32_gram_work=0, scipy_size=0, partial_share=0.25)
    types, gram = [], DenseColumns.gram

    def watched(self, dtype=np.dtype(float)):  # noqa: B008
        types.append(dtype)
        return gram(self, dtype)

    monkeypatch.setattr(DenseColumns, "gram", watched)
    return types


def assert_exact(X, k):
    pca = sphering.PCA(k, svd_solver="gram").fit(X)
    _, values, axes = np.linalg.svd(centred(X), full_matrices=False)
    assert_allclose(pca.singular_values_, values[:k], rtol=1e-7)
    assert_allclose(np.abs(pca.components_ @ axes[:k].T), np.eye(k), atol=1e-5)
    residual = (values[k:] ** 2).sum() / (len(X) - 1) / (X.shape[1] - k)
    assert_allclose(pca.noise_variance_, residual, rtol=1e-4)


@pytest.mark.parametrize("change", [lambda X: X, lambda X: X + 1e6, lambda X: X * 1e5])
def test_float32_products_keep_the_accuracy_of_float64(products, change):
    assert_exact(change(correlated(200, 3000)), 5)
    assert products == [np.float32]


@pytest.mark.parametrize(
    "X", [exact(200, *np.logspace(0, -12, 40), width=3000), 1e-40 * correlated(200, 3000)]
)
def test_what_float32_cannot_resolve_is_summed_in_float64(products, X):
    pca = sphering.PCA(15, svd_solver="gram").fit(X)
    assert_allclose(pca.singular_values_, np.linalg.svdvals(centred(X))[:15], rtol=1e-6)
    assert products[-1] == np.float64


def test_a_wide_range_of_variances_is_left_to_float64(products):
    assert_exact(
        exact(200, 1, 0.5, 1e-4, *[0.5e-4] * 5, width=3000) + 0.01 * correlated(200, 3000), 12
    )
    assert products[-1] == np.float64
