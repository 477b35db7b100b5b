import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

import sphering
from tests.data import assert_white, correlated, exact, variances

X = correlated(3000, 4) + 1e8


def split(size, data=X):
    return (data[start : start + size] for start in range(0, len(data), size))


@pytest.mark.parametrize("size", [1, 7, 1100])
def test_batches_of_any_size_equal_one_fit(size):
    whole, running, buffer = sphering.PCA().fit(X), sphering.PCA(), np.empty((size, 4))
    for batch in split(size):
        buffer[: len(batch)] = batch  # Callers reuse their buffers.
        running.partial_fit(buffer[: len(batch)])
    merged = sphering.PCA().fit(sum(map(sphering.moments, split(size))))
    for pca in (running, merged, sphering.PCA().fit(split(size))):
        assert_allclose(pca.explained_variance_, whole.explained_variance_, rtol=1e-12)
        assert_allclose(pca.components_, whole.components_, atol=1e-11)
        assert pca.n_samples_ == 3000


def test_partial_fit_goes_on_from_a_fit_and_takes_weights():
    weights = np.r_[np.ones(2000), np.arange(1000) % 3]
    pca = sphering.PCA().fit(X[:1500]).partial_fit(X[1500:2000])
    assert pca.n_samples_ == 2000
    pca.partial_fit(X[2000:], sample_weight=weights[2000:])
    assert_allclose(
        pca.explained_variance_, variances(X.repeat(weights.astype(int), 0)), rtol=1e-10
    )


def test_partial_fit_never_forgets_rows_in_silence():
    pca = sphering.PCA(svd_solver="full").fit(X)
    with pytest.raises(ValueError, match="does not hold the moments"):
        pca.partial_fit(X)


def test_results_wait_for_enough_rows():
    pca = sphering.PCA(3).partial_fit(X[:2])
    with pytest.raises(NotFittedError, match="enough rows"):
        pca.transform(X)
    assert pca.partial_fit(X[2:5]).rank_ == 3


def test_what_one_pass_cannot_see_is_null():
    data = exact(1000, 1, 1e-2, 1e-4, 1e-9)
    once = sphering.Whitener("pca").fit(split(100, data))
    assert_allclose(once.explained_variance_, [1, 1e-4, 1e-8, 0], rtol=1e-6)
    assert_white(once.transform(data), 3)
    with pytest.warns(sphering.RankWarning):
        again = sphering.Whitener("pca").fit(sphering.Batches(lambda: split(100, data)))
    assert (again.rank_, once.plan_.passes) == (4, 1)


@pytest.mark.parametrize("size", [10, 2000])
def test_a_bad_batch_is_named_and_the_fit_so_far_is_kept(size):
    frame = pd.DataFrame(X[:size], columns=[*"abcd"])
    pca = sphering.PCA().partial_fit(frame).partial_fit(frame)
    before = pca.model_
    for bad, message in [
        (X[:size, :3], "3 features"),
        (frame.rename(columns={"a": "z"}), "- z"),
        (frame.assign(c=frame.c.drop(8)), "row 8, column 'c'"),
    ]:
        with pytest.raises(ValueError, match=f"(?s){message}.*batch 2"):
            pca.partial_fit(bad)
        with pytest.raises(ValueError, match=f"(?s)batch 2, .* row {2 * size}.*{message}"):
            pca.fit(sphering.Batches([frame, frame, bad]))
        assert pca.model_ is before


def test_empty_and_spent_streams():
    generator = split(500)
    pca = sphering.PCA().fit(sphering.Batches(generator))
    with pytest.raises(ValueError, match="already read"):
        pca.transform(sphering.Batches(generator))
    with pytest.raises(ValueError, match="Every batch is empty"):
        pca.fit(sphering.Batches([X[:0]]))
    with pytest.raises(ValueError, match=r"Batches\(function\)"):
        pca.fit_transform(split(500))
    shared = split(500)
    with pytest.raises(ValueError, match="3000 rows on the first pass and 0"):
        pca.fit_transform(sphering.Batches(lambda: shared))
    scores = pca.fit_transform(sphering.Batches(lambda: [X[:0], *split(500)]))
    assert_allclose(scores, pca.transform(X), atol=1e-12)


def test_batches_are_written_to_out():
    pca, out = sphering.PCA(2).fit(X), np.empty((3000, 2), np.float32)
    assert pca.transform(split(700), out=out) is out
    assert_allclose(out, pca.transform(X), atol=1e-6)
    for rows in (2999, 3001):
        with pytest.raises(ValueError, match="out has"):
            pca.transform(split(700), out=np.empty((rows, 2)))


def test_weights_reach_batches_of_every_kind():
    weights = np.arange(3000) % 3
    lazy = sphering.Batches([da.from_array(part, 500) for part in split(1000)])
    pca = sphering.PCA().fit(lazy, sample_weight=weights)
    assert_allclose(pca.explained_variance_, variances(X.repeat(weights, 0)), rtol=1e-10)
    assert sphering.moments(split(700), sample_weight=2).count == 6000
    with pytest.raises(ValueError, match="cannot be weighted afterwards"):
        sphering.moments(sphering.Batches([sphering.moments(X)]), weights)


@pytest.mark.parametrize("missing", ["error", "drop"])
def test_a_batch_is_not_rounded_to_the_type_of_the_first(missing):
    data = correlated(1000, 4) + 1e5
    whitener = sphering.Whitener(missing=missing).fit(data)
    scores = whitener.transform(sphering.Batches([data[:1].astype(np.float32), data]))
    assert_allclose(scores[1:], whitener.transform(data), atol=1e-6)


def test_tuples_are_rows_with_labels_or_samples_and_never_guessed():
    stack = X[:32].reshape(32, 2, 2)
    samples = [tuple(part) for part in split(10, stack)]
    labelled = [(pl.DataFrame(part), np.ones(len(part))) for part in split(10, X[:32])]
    for batches in (samples, labelled):
        assert_allclose(sphering.moments(sphering.Batches(batches)).mean, X[:32].mean(axis=0))
    for batch in ((X,), (X, X)):
        with pytest.raises(ValueError, match=r"Yield batch\[0\], or numpy.stack"):
            sphering.moments(sphering.Batches([batch]))
        assert sphering.moments(sphering.Batches([batch[0]])).count == 3000
        assert sphering.moments(sphering.Batches([np.stack(batch)[..., :2, :]])).count == len(batch)
    with pytest.raises(TypeError, match="returned NoneType"):
        sphering.moments(sphering.Batches(lambda: None))
