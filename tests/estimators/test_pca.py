import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import datasets, decomposition

import sphering
from tests.data import correlated, exact, variances

X = correlated(200, 8)
ATTRIBUTES = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
    "n_features_in_",
]


@pytest.mark.parametrize("k", [None, 3, 0.8, "mle"])
def test_it_agrees_with_scikit_learn(k):
    ours, theirs = sphering.PCA(k).fit(X), decomposition.PCA(k, svd_solver="full").fit(X)
    for name in ATTRIBUTES:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12, err_msg=name)
    for name in ("transform", "score_samples", "score"):
        assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-11, err_msg=name)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-12)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-11)


@pytest.mark.parametrize("seed", range(8))
def test_mle_picks_what_scikit_learn_does(seed):
    data = correlated(60 + 40 * seed, 20, seed)
    assert (
        sphering.PCA("mle").fit(data).n_components_
        == decomposition.PCA("mle").fit(data).n_components_
    )


@pytest.mark.parametrize("settings", [{"whiten": True}, {"scale": True}])
@pytest.mark.parametrize("data", [X * np.arange(1, 9), correlated(10, 30)], ids=["tall", "wide"])
def test_the_score_is_the_density_of_get_covariance(data, settings):
    pca = sphering.PCA(3, **settings).fit(data)
    covariance = pca.get_covariance()
    assert_allclose(
        pca.score_samples(data), multivariate_normal(pca.mean_, covariance).logpdf(data)
    )
    assert_allclose(covariance @ pca.get_precision(), np.eye(len(covariance)), atol=1e-10)
    assert_allclose(
        (covariance.diagonal() / pca.scale_**2).sum(), (data / pca.scale_).var(0, ddof=1).sum()
    )


@pytest.mark.parametrize("k", [2, 3, 5])
def test_a_singular_model_still_scores(k):
    data = exact(50, 3, 2, width=5)
    pca = sphering.PCA(k).fit(data)
    assert pca.noise_variance_ == 0
    assert -20 < pca.score(data) < 0


def test_the_loss_is_the_dropped_variance():
    pca = sphering.PCA(3).fit(X)
    errors = pca.reconstruction_error(X)
    assert_allclose(errors, ((X - pca.inverse_transform(pca.transform(X))) ** 2).sum(axis=1))
    assert_allclose(errors.sum() / 199, variances(X)[3:].sum())


def test_no_components_is_legal():
    pca = sphering.PCA(0).fit(X)
    assert pca.transform(X).shape == (200, 0)
    assert_allclose(pca.inverse_transform(pca.transform(X)), np.tile(X.mean(axis=0), (200, 1)))
    assert_allclose(pca.noise_variance_, X.var(axis=0, ddof=1).mean())


def test_features_in_rows():
    by_row, by_column = sphering.PCA(3).fit(X), sphering.PCA(3, sample_axis=1).fit(X.T)
    scores = by_column.transform(X.T, out=np.empty((3, 200)))
    assert_allclose(scores, by_row.transform(X).T)
    assert_allclose(by_column.inverse_transform(scores), by_row.reconstruct(X).T)


@pytest.mark.parametrize("dtype", "? u1 i1 i2 u2 i4 u4 i8 u8 f2 f4 f8 g >f4 >f8".split())  # noqa: SIM905
@pytest.mark.parametrize("rows", [50, 30_000])
def test_every_real_type(dtype, rows):
    data = np.random.default_rng(0).integers(0, 2 if dtype == "?" else 100, (rows, 3)).astype(dtype)
    pca = sphering.PCA().fit(data)
    scores = pca.transform(data)
    assert scores.dtype == (np.float32 if np.result_type(dtype, "f4") == "f4" else np.float64)
    assert pca.components_.dtype == (np.float32 if dtype.endswith("f4") else np.float64)
    assert_allclose(pca.explained_variance_, variances(data), rtol=1e-5)
    assert_allclose(
        pca.inverse_transform(scores, dtype).astype(float), data.astype(float), atol=1e-4
    )


def test_attributes_widen_when_float32_cannot_hold_them():
    pca = sphering.PCA().fit((X * 1e30).astype(np.float32))
    assert_allclose(pca.explained_variance_, variances(X) * 1e60, rtol=1e-5)


def test_attributes_refuse_a_change_that_would_be_ignored():
    with pytest.raises(ValueError, match="read-only"):
        sphering.PCA().fit(X).components_[0] *= -1


def test_integers_are_rounded_and_clipped():
    pca = sphering.PCA().fit(X[:, :2])
    scores = pca.transform([[-7, 300], [1.6, 1e30]])
    assert_array_equal(pca.inverse_transform(scores[:1], dtype="uint8"), [[0, 255]])
    assert pca.inverse_transform(scores, dtype="int64")[1, 1] == np.iinfo("int64").max


@pytest.mark.parametrize("rows", [10, 100_000])
def test_out_may_be_the_input(rows):
    data = correlated(rows, 4)
    pca, room = sphering.PCA().fit(data), data.copy()
    assert pca.transform(room, out=room) is room
    assert_allclose(room, pca.transform(data), atol=1e-14)
    assert_allclose(pca.inverse_transform(room, out=room), data, atol=1e-13)


def test_the_random_projection_is_close_and_improves_with_passes():
    data = datasets.load_digits().data
    errors = [
        np.abs(pca.fit(data).explained_variance_ / variances(data)[:10] - 1).max()
        for pca in (sphering.PCA(10, svd_solver="randomized", iterated_power=p) for p in (0, 2, 8))
    ]
    assert 0.3 > errors[0] > 10 * errors[1] > 1000 * errors[2]
    white = sphering.Whitener("pca", 10, svd_solver="randomized").fit_transform(data)
    assert sphering.whiteness(white) < 1e-12


@pytest.mark.parametrize("solver", ["covariance_eigh", "arpack"])
@pytest.mark.parametrize("weight", [1e-200, 1e200])
def test_weights_may_lie_outside_the_range_of_float32_rows(solver, weight):
    X = exact(30_000, 3, 2, 1).astype(np.float32)
    pca = sphering.PCA(2, ddof=0, svd_solver=solver).fit(X, sample_weight=np.full(len(X), weight))
    assert_allclose(pca.explained_variance_, [9, 4], rtol=1e-4)


def test_arguments_may_be_narrow_numpy_scalars():
    X = exact(70_000, 3, 2, 1)
    pca = sphering.PCA(np.float32(0.9), ddof=np.float16(1)).fit(X)
    assert_allclose(pca.explained_variance_, [9, 4])


@pytest.mark.parametrize("dtype", [object, bool, ">f4", "i8"])
def test_a_few_rows_are_transformed_alike_every_time(dtype):
    pca = sphering.PCA(2).fit(correlated(20, 4))
    rows = np.eye(4).astype(dtype)
    for _ in range(2):
        assert_allclose(pca.transform(rows), (np.eye(4) - pca.mean_) @ pca.components_.T, 1e-4)


def test_no_rows_have_no_score():
    X = correlated(20, 4)
    with pytest.raises(ValueError, match="0 sample"):
        sphering.PCA(2).fit(X).score(X[:0])


def test_the_null_axes_of_wide_data_take_no_more_memory_than_planned():
    X = exact(60, 3, 2, 1, width=60_000)
    tracemalloc.start()
    pca = sphering.PCA().fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pca.rank_ == 3
    assert peak < pca.plan_.memory
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(60), atol=1e-12)


@pytest.mark.parametrize(("width", "share"), [(3, 1e-3), (64, 0.1), (200, 0.5)])
@pytest.mark.parametrize("seed", range(3))
def test_float32_columns_of_two_values_are_exact(width, share, seed):
    random, shape = np.random.default_rng(seed), (2**21 // max(width, 32), width)
    common, own = random.random((shape[0], 1)) < share, random.random(shape) < share
    cells = np.where(random.random(shape) < 0.04, own, common)
    X = (1.3 * cells + random.normal(size=width) * share**0.5).astype(np.float32)
    found = sphering.PCA().fit(X).explained_variance_
    assert_allclose(found, variances(X), rtol=1e-5)


def test_mirrored_float32_rows_give_the_same_signs_in_any_order():
    left, right = correlated(1000, 200), correlated(1000, 200, seed=1)
    X = np.block([[left, right], [right, left]]).astype(np.float32)
    expected = sphering.PCA(40, svd_solver="full").fit(X).components_
    for seed in range(3):
        shuffled = np.random.default_rng(seed).permutation(X)
        found = sphering.PCA(40, svd_solver="covariance_eigh").fit(shuffled).components_
        assert_allclose(np.vecdot(found, expected), 1, atol=1e-3)


def test_whiten_can_be_set_after_the_fit():
    X = correlated(100, 5)
    pca = sphering.PCA(3).fit(X)
    plain = pca.transform(X)
    white = pca.set_params(whiten=True).transform(X)
    assert_allclose(white, sphering.PCA(3, whiten=True).fit_transform(X))
    assert_allclose(pca.inverse_transform(white), sphering.PCA(3).fit(X).reconstruct(X))
    assert_allclose(pca.set_params(whiten=False).transform(X), plain)
