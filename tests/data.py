"""Data with known answers, and the slow, plain way to get them."""

import numpy as np

METHODS = ["pca", "zca", "pca-cor", "zca-cor", "cholesky"]


def exact(n, *spreads, width=None, seed=0):
    """Return n randomly rotated rows whose sample covariance has exactly these spreads."""
    random = np.random.default_rng(seed)
    scores = random.normal(size=(n, len(spreads)))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0] * np.sqrt(n - 1)
    axes = np.linalg.qr(random.normal(size=(width or len(spreads), len(spreads))))[0].T
    return (scores * spreads) @ axes


def correlated(n, d, seed=0):
    """Return ordinary data: correlated columns with different means."""
    random = np.random.default_rng(seed)
    mixing = np.linalg.qr(random.normal(size=(d, min(n, d))))[0].T
    spreads = np.arange(1, min(n, d) + 1) ** -0.5
    return (random.normal(size=(n, min(n, d))) * spreads) @ mixing + random.normal(size=d)


def centred(X):
    """Centre in float64 twice, since the first mean is rounded."""
    X = np.asarray(X, dtype=float).reshape(len(X), -1)
    X = X - X.mean(axis=0)
    return X - X.mean(axis=0)


def variances(X, scale=False):
    """Return the principal variances by a float64 SVD."""
    Y = centred(X)
    Y = Y / Y.std(axis=0, ddof=1) if scale else Y
    return np.linalg.svd(Y, compute_uv=False) ** 2 / (len(X) - 1)


def assert_white(Z, rank):
    """The covariance has `rank` eigenvalues of 1 and the rest 0, as promised."""
    found = variances(Z)
    expected = np.arange(len(found)) < rank
    np.testing.assert_allclose(found, expected, atol=1e-3 if Z.dtype == np.float32 else 1e-6)


def assert_restored(back, X, spread=None):
    """`back` is X to rounding, relative to each column's spread or to the one given."""
    spread = centred(X).std(axis=0).reshape(X.shape[1:]) if spread is None else spread
    eps = np.finfo(back.dtype).eps
    bound = (100 if back.dtype == np.float32 else 2e4) * eps * spread + 2 * eps * np.abs(X)
    assert back.shape == X.shape
    assert (np.abs(back - X.astype(float)) <= bound).all(), np.abs((back - X) / bound).max()
