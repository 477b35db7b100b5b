"""Inputs on which other tools go wrong, over every solver and every kind of input."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets

from tests.data import METHODS, assert_restored, assert_white, centred, correlated, exact, variances

# Frames with this many columns take longer to make than to fit.
BY_COLUMN = ("polars", "arrow", "dask frame")


def precise_variances(X):
    """Return the principal variances in 80-digit arithmetic."""
    with mpmath.workdps(80):
        Y = mpmath.matrix(np.asarray(X, dtype=float).tolist())
        Y -= mpmath.ones(Y.rows, 1) * (mpmath.ones(1, Y.rows) * Y) / Y.rows
        square = Y.T * Y if Y.cols <= Y.rows else Y * Y.T
        values = mpmath.eigsy(square / (Y.rows - 1), eigvals_only=True)
        return np.array(sorted(map(float, values), reverse=True))


@pytest.mark.parametrize(("dtype", "mean"), [(np.float32, 1e4), (np.float64, 1e8)])
def test_a_large_mean_costs_nothing(route, dtype, mean):
    X = (exact(1000, 3, 2, 1) + mean).astype(dtype)
    pca = route.pca(X, whiten=True)
    assert_allclose(pca.explained_variance_, [9, 4, 1], rtol=1e-4)
    assert_allclose(pca.explained_variance_, variances(X), rtol=1e-5 if mean == 1e4 else 1e-12)
    assert_white(route.transform(pca, X), 3)


@pytest.mark.parametrize(
    ("dtype", "factor"),
    [(np.float32, f) for f in (1e-12, 1e12, 1e-30, 1e30)] + [(float, f) for f in (1e-120, 1e120)],
)
def test_units_do_not_matter(route, dtype, factor):
    X = exact(1000, 3, 2, 1)
    expected = route.transform(route.whitener(X, "pca"), X)
    scaled = (X * factor).astype(dtype)
    whitener = route.whitener(scaled, "pca")
    assert_allclose(whitener.explained_variance_, np.array([9, 4, 1]) * factor**2, rtol=1e-5)
    assert_allclose(route.transform(whitener, scaled), expected, atol=300 * np.finfo(dtype).eps)
    assert_restored(route.round_trip(whitener, scaled), scaled)


@pytest.mark.parametrize("method", METHODS)
def test_spreads_over_nine_decades_are_all_whitened(route, method):
    X = exact(1000, 1, 1e-3, 1e-6, 1e-9)
    whitener = route.whitener(X, method)
    assert whitener.rank_ == 4
    assert_white(route.transform(whitener, X), 4)
    assert_restored(route.round_trip(whitener, X), X)
    if method == "pca":
        assert_allclose(whitener.explained_variance_, [1, 1e-6, 1e-12, 1e-18], rtol=1e-6)


@pytest.mark.parametrize("shape", [(300, 150), (30, 400)])
def test_a_few_components_over_nine_decades(route, shape):
    spreads = np.logspace(0, -9, 10)
    X = exact(shape[0], *spreads, width=shape[1])
    pca = route.pca(X, 12, whiten=True)
    assert_allclose(pca.explained_variance_, [*spreads**2, 0, 0], rtol=1e-6)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(12), atol=1e-12)
    assert_white(route.transform(pca, X), 10)


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_raw_units_are_whitened(route, load, dtype):
    X = load().data.astype(dtype)
    for method in METHODS:
        whitener = route.whitener(X, method)
        assert_white(route.transform(whitener, X), X.shape[1])
        assert_restored(route.round_trip(whitener, X), X)


@pytest.mark.parametrize("shape", [(60, 6), (8, 140)])
def test_units_thirteen_decades_apart(route, random, shape):
    X = correlated(*shape)
    X[:, random.permutation(shape[1])[:3]] *= [1e13, 1e9, 1e4]
    count = min(shape[0] - 1, shape[1])
    pca = route.pca(X, count, whiten=True)
    assert_allclose(pca.explained_variance_, precise_variances(X)[:count], rtol=1e-6)
    assert_white(route.transform(pca, X), count)


@pytest.mark.parametrize("method", METHODS)
def test_doubled_columns_are_not_amplified_or_lost(route, method):
    X = np.tile(correlated(200, 5), 2)
    whitener = route.whitener(X, method)
    assert whitener.rank_ == 5
    assert_white(route.transform(whitener, X), 5)
    new = X[:3].copy()
    new[:, 7] += 0.01
    assert np.abs(route.transform(whitener, new) - route.transform(whitener, X[:3])).max() < 0.05
    assert_restored(route.round_trip(whitener, new), new, spread=1)


def test_a_pixel_that_was_always_zero(route):
    X = datasets.load_digits().data[:600]
    whitener = route.whitener(X)
    assert whitener.rank_ == np.linalg.matrix_rank(centred(X))
    new = X[:3].copy()
    new[:, 0] = 1
    assert_allclose(route.transform(whitener, new)[:, 0], 1 / X.std(axis=0, ddof=1).max())
    assert_restored(route.round_trip(whitener, new), new, spread=X.std(axis=0).max())


@pytest.mark.parametrize("offset", [0, 10])
def test_an_average_reference_takes_one_from_the_rank(route, random, offset):
    X = (random.normal(size=(2000, 16)) + offset * random.normal(size=(2000, 1))).astype(np.float32)
    X -= X.mean(axis=1, keepdims=True)
    whitener = route.whitener(X, "pca")
    assert whitener.rank_ == 15
    assert whitener.explained_variance_[-1] == 0
    assert_white(route.transform(whitener, X), 15)


def test_one_hot_cells_survive_beside_a_price(route, random):
    one_hot = np.eye(4)[random.integers(4, size=500)]
    X = np.column_stack([one_hot, random.normal(1e7, 3e6, 500)]).astype(np.float32)
    whitener = route.whitener(X)
    assert whitener.rank_ == 4
    assert_white(route.transform(whitener, X), 4)
    assert_allclose(route.round_trip(whitener, X)[:, :4], one_hot, atol=1e-4)


def test_noise_in_large_columns_does_not_hide_small_ones(route, random):
    price = random.normal(size=500) * 1e8
    X = np.column_stack([price, 1.1 * price, random.normal(size=(500, 2))]).astype(np.float32)
    pca = route.pca(X, 3)
    assert pca.rank_ == 3
    assert np.abs(pca.components_[1:, :2]).max() < 0.3


def test_timestamps_beside_ordinary_columns(route, random):
    year = 1.7e18 + random.uniform(0, 365 * 86400e9, 300)
    X = np.column_stack([year, correlated(300, 2)])
    whitener = route.whitener(X, "pca")
    assert whitener.rank_ == 3
    assert_allclose(whitener.explained_variance_, precise_variances(X), rtol=1e-6)
    assert_white(route.transform(whitener, X), 3)


def test_tied_entries_do_not_flip_signs(route):
    for seed in range(8):
        X = correlated(50, 2, seed)
        forward, backward = (route.pca(rows, scale=True).components_ for rows in (X, X[::-1]))
        assert_allclose(forward, backward, atol=1e-12)
        assert (forward[:, 0] > 0).all()


@pytest.mark.parametrize(("dtype", "centre"), [(np.int16, 30_000), (np.uint8, 200), (np.int8, 80)])
def test_integers_do_not_overflow(route, random, dtype, centre):
    signs = 1 if dtype == np.uint8 else random.choice([-1, 1], size=(3000, 1))
    X = (signs * centre + random.integers(-40, 40, size=(3000, 4))).astype(dtype)
    pca = route.pca(X)
    assert_allclose(pca.explained_variance_, variances(X), rtol=1e-8)
    scores = route.transform(pca, X)
    assert scores.dtype == np.float32
    assert_array_equal(pca.inverse_transform(scores, dtype=dtype), X)


@pytest.mark.parametrize("shape", [(50, 3), (5, 200)])
def test_every_cell_equal(route, shape):
    X = np.full(shape, 0.1)
    pca = route.pca(X, whiten=True)
    assert pca.rank_ == 0
    assert not pca.explained_variance_ratio_.any()
    assert not route.transform(pca, X).any()
    for method in METHODS[1::2]:
        whitener = route.whitener(X, method)
        assert_allclose(route.transform(whitener, X + 1), 1)
        assert_array_equal(route.round_trip(whitener, X), X)


def test_the_rank_of_very_wide_float32_data(route, random):
    width = 2000 if route.kind in BY_COLUMN else 50_000
    if route.solver == "covariance_eigh" or route.kind.startswith("batches"):
        width = 600
    X = (random.normal(size=(40, 5)) @ random.normal(size=(5, width)) + 100).astype(np.float32)
    pca = route.pca(X)
    assert (pca.rank_, pca.n_components_) == (5, 40)
    assert_allclose(pca.explained_variance_[:5], variances(X)[:5], rtol=1e-4)
    assert pca.noise_variance_ == 0


def test_five_components_of_noise(route, random):
    X = random.normal(size=(600, 520))
    _, spreads, axes = np.linalg.svd(centred(X), full_matrices=False)
    pca = route.pca(X, 5)
    assert_allclose(pca.singular_values_, spreads[:5], rtol=1e-9)
    assert_allclose(np.abs(pca.components_ @ axes[:5].T), np.eye(5), atol=1e-4)
    assert_allclose(pca.noise_variance_, (spreads[5:] ** 2).sum() / 599 / 515, rtol=1e-9)


def test_more_tied_variances_than_a_block_holds(route):
    spreads = [3] * 40 + list(np.linspace(2, 0.1, 260))
    pca = route.pca(exact(400, *spreads), 42)
    assert_allclose(pca.explained_variance_, np.square(spreads[:42]), rtol=1e-6)


@pytest.mark.parametrize("factor", [1e-12, 1, 1e12])
def test_mle_finds_the_rank_at_any_scale(route, factor):
    assert route.pca(exact(200, 3, 2, 1, width=7) * factor, "mle").n_components_ == 3
    assert route.pca(exact(200, 3, 3, 3, 1, 1, 1, 1) * factor, "mle").n_components_ == 3


def test_a_dead_column_does_no_harm(route, random):
    X = correlated(400, 6).astype(np.float32)
    X[:, 2] = random.normal(size=400) * 1e-33
    whitener = route.whitener(X)
    assert whitener.rank_ == 5
    assert np.abs(route.transform(whitener, X)[:, 2]).max() < 1e-20
    assert_white(route.transform(route.whitener(X, "zca-cor"), X), 6)


@pytest.mark.parametrize("shape", [(200, 30), (25, 300)])
@pytest.mark.parametrize("settings", [{}, {"scale": True}, {"center": False, "ddof": 0}])
def test_a_fraction_and_the_axes_match_the_svd(route, shape, settings):
    X = correlated(*shape)
    Y = centred(X) if settings.get("center", True) else X
    Y = Y / Y.std(axis=0, ddof=1) if settings.get("scale") else Y
    _, spreads, axes = np.linalg.svd(Y, full_matrices=False)
    count = int((np.cumsum(spreads**2) <= 0.97 * (spreads**2).sum()).sum()) + 1
    axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
    pca = route.pca(X, 0.97, **settings)
    assert_allclose(pca.singular_values_, spreads[:count], rtol=1e-9)
    assert_allclose(pca.explained_variance_ratio_, (spreads**2 / (spreads**2).sum())[:count])
    assert_allclose(pca.components_, axes[:count], atol=1e-8)
    assert_allclose(route.transform(pca, X), Y @ axes[:count].T, atol=1e-7)


@pytest.mark.parametrize("shape", [(60, 5), (12, 200)])
def test_a_weight_counts_copies(route, random, shape):
    X, weights = correlated(*shape), random.integers(0, 4, shape[0])
    copies = route.pca(X.repeat(weights, axis=0), 4, scale=True)
    X[weights == 0] = 1e9
    weighted = type(copies)(**copies.get_params()).fit(route.wrap(X), sample_weight=weights)
    assert_allclose(weighted.explained_variance_, copies.explained_variance_, rtol=1e-9)
    assert_allclose(weighted.components_, copies.components_, atol=1e-8)
    assert_allclose(weighted.mean_, copies.mean_, rtol=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_cell_is_named(route, bad):
    X = correlated(900, 4)
    pca = route.pca(X)
    X[170, 2] = bad
    for call in (lambda: route.pca(X), lambda: route.transform(pca, X)):
        with pytest.raises(ValueError, match=r"(NaN|inf).* row 170, column '?c?2"):
            call()
