import numpy as np
import pytest
from numpy.testing import assert_allclose

from sphering import PCA
from tests.data import assert_white, exact, variances


@pytest.mark.parametrize("spreads_away", [5.4, 1e3])
def test_collinear_wide_rows_are_exact_whether_or_not_their_mean_is_left_in(spreads_away):
    X = exact(40, *np.logspace(0, -8, 39), width=1000)
    X += spreads_away * X.std(axis=0)
    pca = PCA(whiten=True, svd_solver="gram").fit(X)
    assert_allclose(pca.explained_variance_[:39], variances(X)[:39], rtol=1e-6)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(40), atol=1e-13)
    assert_white(pca.transform(X), 39)
