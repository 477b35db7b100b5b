import numpy as np
import pytest
from numpy.testing import assert_allclose

import sphering
from sphering import Moments
from tests.data import correlated

X = correlated(500, 4)
S = np.cov(X, rowvar=False)


def test_merged_equals_batch():
    weights = np.arange(500) % 4
    merged = sphering.moments(X[:30], weights[:30]) + sphering.moments(X[30:], weights[30:])
    copies = X.repeat(weights, axis=0)
    assert merged.count == len(copies)
    assert_allclose(merged.mean, copies.mean(axis=0))
    assert_allclose(merged.covariance, np.cov(copies, rowvar=False))
    assert_allclose(merged.correlation, np.corrcoef(copies, rowvar=False))


def test_a_published_covariance_can_be_fitted_and_added_to():
    first = Moments.from_covariance(np.cov(X[:200], rowvar=False), X[:200].mean(axis=0), 200)
    whitener = sphering.Whitener().fit(first + sphering.moments(X[200:]))
    assert_allclose(whitener.transform(X), sphering.Whitener().fit_transform(X), atol=1e-12)


@pytest.mark.parametrize(
    ("covariance", "mean", "count", "message"),
    [
        (S[:3], X[0], 9, "square"),
        (S, X[0, :3], 9, "mean has shape"),
        (np.tril(S), X[0], 9, "not symmetric"),
        ([[1, 2], [2, 1]], [0, 0], 9, "eigenvalue -1"),
        (S * np.nan, X[0], 9, "NaN"),
        (S, X[0], 1, "count is 1"),
    ],
)
def test_a_matrix_that_is_no_covariance(covariance, mean, count, message):
    with pytest.raises(ValueError, match=message):
        Moments.from_covariance(covariance, mean, count)


def test_moments_of_other_columns_do_not_merge():
    with pytest.raises(ValueError, match="3 features"):
        sphering.moments(X) + sphering.moments(X[:, :3])
