"""The promises, on data of random shape, rank, units, mean and type, against a float64 SVD."""

import os
from unittest import mock

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg.lapack import dgejsv

import sphering
from sphering.runtime import tuning
from tests.data import METHODS, assert_restored, assert_white, centred, exact

seeded = settings(
    max_examples=int(os.environ.get("SPHERING_EXAMPLES", 150)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
solvers = st.sampled_from(["auto", "covariance_eigh", "gram", "arpack", "full"])


@st.composite
def tables(draw):
    """Return data whose directions are each well above or well below the noise, and its rank."""
    single = draw(st.booleans())
    n, d = draw(st.integers(2, 120)), draw(st.integers(1, 40) | st.integers(130, 200))
    rank = draw(st.just(min(n - 1, d)) | st.integers(1, min(n - 1, d)))
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    decades = draw(st.floats(0, 2.5 if single else 8))
    X = exact(n, *np.logspace(0, -decades, rank), width=d, seed=random.integers(2**16))
    # The larger the mean, the less of the range of spreads survives rounding.
    room = (2.5 if single else 10) - decades
    X += random.normal(size=d) * X.std(axis=0) * 10 ** draw(st.floats(-1, room))
    X *= 10 ** (
        random.random(d) * draw(st.sampled_from([0, 0, 2, 6, 12])) + draw(st.integers(-9, 9))
    )
    return X.astype(np.float32 if single else float), rank


def as_if_large(large):
    return mock.patch.object(
        tuning, "current", tuning.Tuning(small_cells=0 if large else 2**16, block_bytes=2**13)
    )


def graded_variances(X):
    """Return the variances by LAPACK's Jacobi SVD of the data, which units cannot upset."""
    Y = centred(X)
    if len(Y) <= Y.shape[1]:
        # The rows' sum is zero only to rounding, which in large columns would pass for variance.
        Y = (np.linalg.qr(np.ones((len(Y), 1)), mode="complete")[0][:, 1:].T @ Y).T
    values, _, _, work, _, _ = dgejsv(Y, joba=2, jobr=0, jobp=0)
    return (values * work[0] / work[1]) ** 2 / (len(X) - 1)


@seeded
@given(tables(), solvers, st.booleans(), st.floats(0, 1))
def test_variances_are_exact(table, solver, large, share):
    X, rank = table
    count, before = 1 + int(share * (rank - 1)), X.copy()
    with as_if_large(large):
        pca = sphering.PCA(count, svd_solver=solver, whiten=True).fit(X)
        scores = pca.transform(X)
    assert pca.rank_ == count
    # Of singular data in mixed units, the rounding noise may be among the largest variances.
    truth, found = graded_variances(X), pca.model_.spectrum.variances
    truth = truth[np.abs(truth / found[:, None] - 1).argmin(axis=1) if rank < len(truth) else ...]
    assert_allclose(found, truth[:count], rtol=1e-4 if X.dtype == np.float32 else 1e-6)
    assert_white(scores, count)
    assert_array_equal(X, before)


@seeded
@given(tables(), solvers, st.booleans(), st.sampled_from(METHODS))
def test_whitening_is_white_and_invertible(table, solver, large, method):
    X, rank = table
    with as_if_large(large):
        whitener = sphering.Whitener(method, svd_solver=solver).fit(X)
        white = whitener.transform(X)
        back = whitener.inverse_transform(white)
    assert whitener.rank_ == rank
    assert_white(white, rank)
    own_scale = rank == X.shape[1] or method.endswith("-cor")
    spread = centred(X).std(axis=0)
    if white.shape == X.shape:
        assert_restored(back, X, spread if own_scale else spread.max())
    else:  # The PCA forms of wide data drop the rounding noise outside the rows' span.
        assert_restored(back, X, np.abs(X).max(axis=0) if own_scale else np.abs(X).max())


@seeded
@given(tables(), st.integers(1, 50))
def test_batches_give_the_same_fit(table, size):
    X, _ = table
    whole, running = sphering.PCA(scale=True).fit(X), sphering.PCA(scale=True)
    for start in range(0, len(X), size):
        running.partial_fit(X[start : start + size])
    expected = whole.model_.spectrum.variances
    promised = expected > 1e-9 * expected[0]
    found = running.model_.spectrum.variances
    assert_allclose(found[promised], expected[promised], rtol=1e-6)
    assert running.rank_ <= whole.rank_
