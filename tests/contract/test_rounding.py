"""What is rounding and what is signal, over every solver and every kind of input."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sphering
from tests.data import assert_restored, assert_white, exact, variances


def test_an_average_reference_of_channels_with_offsets(route, random):
    X = random.normal(size=(64, 2000)) + 30 * random.normal(size=2000)
    X = (X - X.mean(axis=0)).T
    whitener = route.whitener(X)
    assert whitener.rank_ == 63
    assert_white(route.transform(whitener, X), 63)
    assert np.abs(route.transform(whitener, X.round(6))).max() < 10


def test_a_float32_time_is_not_constant(route, random):
    X = np.column_stack([1.7e9 + np.linspace(0, 1200, 500), random.normal(0, 1e-3, 500)])
    X = X.astype(np.float32)
    whitener = route.whitener(X, "pca")
    assert_allclose(whitener.explained_variance_, variances(X), rtol=1e-4)
    assert whitener.explained_variance_[0] > 120_000
    assert_white(route.transform(whitener, X), 2)
    assert_allclose(route.pca(X, 1).noise_variance_, variances(X)[1], rtol=1e-2)


def test_one_fill_value_leaves_the_other_columns_alone(route, random):
    X = random.normal(280, 10, (1000, 4))
    X[7, 1] = 9.97e36
    for rows in (X, X.astype(np.float32)):
        whitener = route.whitener(rows, "pca")
        assert whitener.rank_ == 4
        assert_white(route.transform(whitener, rows), 4)


@pytest.mark.parametrize(("dtype", "largest"), [(np.float64, 2e13), (np.float32, 1e7)])
def test_wide_data_in_mixed_units_comes_back(route, random, dtype, largest):
    X = random.random((20, 201))
    X[:, 0] *= largest
    X = X.astype(dtype)
    whitener = route.whitener(X)
    assert whitener.rank_ == 19
    assert_white(route.transform(whitener, X), 19)
    assert_restored(route.round_trip(whitener, X), X)


def test_a_spectrum_that_runs_into_the_noise_has_one_rank(route):
    X = exact(61, *np.logspace(0, -6, 60), width=200).astype(np.float32)
    rank = sphering.PCA(svd_solver="full").fit(X).rank_
    assert 40 < rank < 60
    assert route.pca(X).rank_ == rank


def test_rounding_that_a_wider_type_hides(route, random):
    X = (random.normal(size=(2000, 26)) @ random.normal(size=(26, 32))).astype(np.float32)
    X = X.astype(float) * 1e-6
    with pytest.warns(sphering.RankWarning, match=r"6 of 32.*input_precision.*n_components=26"):
        assert route.whitener(X).rank_ == 32
    assert route.whitener(X, n_components=26).rank_ == 26
    stated = route.whitener(X, input_precision="float32")
    assert stated.rank_ == 26
    assert_white(route.transform(stated, X), 26)


def test_coarser_input_is_refused_if_its_rounding_would_pass_for_signal(route, random):
    X = random.normal(0, 0.05, (500, 8)) * [1, 1, 1, 1e-7, 1, 1, 1, 1] + [0, 0, 0, 1, 0, 0, 0, 0]
    rounded, whitener = X.astype(np.float32), route.whitener(X)
    with pytest.raises(ValueError, match=r"column '?c?3.*input_precision='float32'"):
        route.transform(whitener, rounded)
    whitener = route.whitener(X, input_precision="float32")
    assert_allclose(route.transform(whitener, rounded), route.transform(whitener, X), atol=0.1)


@pytest.mark.parametrize("weight", [1e-90, 1e90])
def test_the_size_of_the_weights_does_not_matter(route, weight):
    X = exact(1000, 3, 2, 1, width=70).astype(np.float32)
    pca = sphering.PCA(2, ddof=0, svd_solver=route.solver)
    pca.fit(route.wrap(X), sample_weight=np.full(len(X), weight))
    assert_allclose(pca.explained_variance_, np.array([9, 4]) * 0.999, rtol=1e-4)


@pytest.mark.parametrize("method", ["zca", "cholesky"])
def test_a_total_of_a_large_and_a_small_column_comes_back(route, random, method):
    X = random.random((200, 5)) * [1e9, 1, 1, 1, 0]
    X[:, 4] = X[:, 0] + 1e3 * X[:, 1]
    whitener = route.whitener(X, method)
    assert whitener.rank_ == 4
    assert_white(route.transform(whitener, X), 4)
    assert_restored(route.round_trip(whitener, X), X)
