"""Dask arrays and frames, on threads and on a cluster of processes."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sphering
from tests.data import correlated, exact


def assert_same_fit(found, expected):
    assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-9)
    assert_allclose(found.components_, expected.components_, atol=1e-6)
    assert_allclose(found.mean_, expected.mean_, rtol=1e-12)


def watched(X, rows):
    """Return X as a Dask array, and a list that grows whenever a chunk is made."""
    reads = []

    def make(block_id=None):
        reads.append(block_id)
        return X[block_id[0] * rows :][:rows]

    chunks = ((rows,) * (len(X) // rows), X.shape[1:])
    return da.map_blocks(make, chunks=chunks, meta=X[:0, :0]), reads


def frame_of(X, partitions=4):
    frame = pd.DataFrame(X, index=10 + np.arange(len(X))).add_prefix("c")
    return dd.from_pandas(frame, npartitions=partitions)


@pytest.mark.parametrize("shape", [(120, 12), (12, 300)])
@pytest.mark.parametrize("solver", ["auto", "gram", "arpack", "full"])
@pytest.mark.parametrize("chunks", [-1, (7, -1), (-1, 5), (50, 7)], ids=str)
def test_any_chunking(shape, solver, chunks):
    X = correlated(*shape)
    array = da.from_array(X, chunks)
    pca = sphering.PCA(4, svd_solver=solver).fit(array)
    assert_same_fit(pca, sphering.PCA(4).fit(X))
    assert_allclose(pca.transform(array).compute(), pca.transform(X), atol=1e-12)


def test_chunks_of_whole_columns_are_not_joined_into_one(tune):
    tune(max_stored_bytes=2**12)
    X = correlated(600, 8)
    with dask.config.set({"array.chunk-size": 2**12}):
        scores = sphering.PCA(2).fit_transform(da.from_array(X, (-1, 1)))
    assert scores.npartitions > 5
    assert_allclose(scores, sphering.PCA(2).fit_transform(X), atol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "arpack", "full"])
def test_unknown_row_counts_and_empty_chunks(solver):
    X = correlated(400, 10)
    keep = (np.arange(400) % 3 > 0) & (np.arange(400) > 130)
    array = da.from_array(X, (50, 4))[da.from_array(keep, 50)]
    pca = sphering.PCA(3, svd_solver=solver).fit(array)
    assert_same_fit(pca, sphering.PCA(3).fit(X[keep]))
    expected = pca.reconstruct(X[keep])
    assert_allclose(pca.inverse_transform(pca.transform(array)).compute(), expected)
    assert pca.score(array) == pytest.approx(pca.score(X[keep]))
    assert np.isnan(array.shape[0])


def test_wide_data_of_unknown_length_is_counted():
    X = correlated(30, 5000)
    array = da.from_array(X, (10, -1))[da.from_array(X[:, 0] > X[:, 0].min(), 10)]
    pca = sphering.PCA(28).fit(array)
    assert pca.plan_.solver == "gram"
    assert_same_fit(pca, sphering.PCA(28).fit(X[X[:, 0] > X[:, 0].min()]))
    assert np.isnan(array.shape[0])


@pytest.mark.parametrize("count", [60, 8])
def test_a_stack_of_images_keeps_its_shape(count):
    X = correlated(count, 150).reshape(count, 5, 10, 3)
    array = da.from_array(X, (7, 2, 4, 3))
    white = sphering.Whitener().fit_transform(array)
    assert white.shape == X.shape
    assert_allclose(white, sphering.Whitener().fit_transform(X), atol=1e-8)
    frame = sphering.Whitener().set_output(transform="pandas").fit_transform(array)
    assert_allclose(frame.compute(), white.compute().reshape(count, -1))


def test_features_in_rows_and_sparse_chunks():
    X = correlated(200, 8)
    pca = sphering.PCA(3, sample_axis=1)
    scores = pca.fit_transform(da.from_array(X.T, (3, 70)))
    assert_allclose(scores, sphering.PCA(3).fit_transform(X).T, atol=1e-12)
    chunks = da.from_array(X * (X > 1), (70, -1)).map_blocks(sparse.csr_matrix)
    assert_allclose(
        sphering.PCA(3).fit_transform(chunks), sphering.PCA(3).fit_transform(X * (X > 1))
    )


@pytest.mark.parametrize(
    ("X", "settings", "passes"),
    [
        (correlated(400, 6), {}, 1),
        (exact(400, 1, 1e-4, 1e-8), {}, 2),
        (correlated(40, 3000), {"n_components": 30}, 3),
        (correlated(400, 200), {"n_components": 2, "svd_solver": "randomized"}, 10),
        (correlated(400, 200), {"n_components": 2, "svd_solver": "arpack"}, None),
    ],
)
def test_the_plan_counts_the_passes(X, settings, passes):
    array, reads = watched(X, len(X) // 4)
    pca = sphering.PCA(**settings).fit(array)
    assert len(reads) == 4 * pca.plan_.passes
    assert passes in (None, pca.plan_.passes)


def test_both_directions_stay_lazy():
    X = correlated(400, 6)
    (array, reads), whitener = watched(X, 100), sphering.Whitener().fit(X)
    back = whitener.inverse_transform(whitener.transform(array), dtype="float32")
    errors = whitener.reconstruction_error(array)
    assert not reads
    assert (back.dtype, back.chunks, errors.shape) == (np.float32, array.chunks, (400,))
    assert_allclose(back[100:150].compute(), X[100:150], rtol=1e-6)
    assert len(reads) == 1


def test_frames_keep_names_index_and_types():
    X = correlated(300, 3)
    frame = frame_of(X).assign(n=lambda f: (f.c0 * 9).round().astype("Int64"), b=lambda f: f.c1 > 0)
    whitener = sphering.Whitener().set_output(transform="pandas")
    white = whitener.fit_transform(frame[frame.c2 > X[:, 2].mean()])
    local = frame[frame.c2 > X[:, 2].mean()].compute()
    assert isinstance(white, dd.DataFrame)
    expected = sphering.Whitener().set_output(transform="pandas").fit_transform(local)
    pd.testing.assert_frame_equal(white.compute(), expected, check_column_type=False)
    assert_allclose(whitener.inverse_transform(white).compute(), local.astype(float), atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        whitener.transform(frame[frame.columns[::-1]])


def test_weights_of_every_kind():
    X, weights = correlated(200, 5), np.random.default_rng(0).integers(0, 4, 200)
    weights[:50] = 0
    expected = sphering.PCA().fit(X.repeat(weights, axis=0))
    array, frame = da.from_array(X, (50, 2)), frame_of(np.column_stack([X, weights]))
    features = frame.drop(columns="c5")
    for data in (array, features):
        for given in (weights, da.from_array(weights, 33), frame.c5):
            assert_same_fit(sphering.PCA().fit(data, sample_weight=given), expected)
        for given in (weights[1:], da.from_array(weights[1:], 33)):
            with pytest.raises(ValueError, match="one weight for each of X's 200 rows"):
                sphering.PCA().fit(data, sample_weight=given)
    assert sphering.moments(features, 2).count == 400


def test_partial_fit_and_missing_cells():
    X = correlated(300, 5)
    pca = sphering.PCA().partial_fit(da.from_array(X[:200], 60)).partial_fit(X[200:])
    assert_same_fit(pca, sphering.PCA().fit(X))
    X[::7, 2] = np.nan
    dropped = sphering.PCA(missing="drop").fit(frame_of(X))
    assert_same_fit(dropped, sphering.PCA(missing="drop").fit(X))


def test_a_bad_cell_is_named():
    X = correlated(400, 4)
    pca = sphering.PCA().fit(X)
    X[345, 2] = np.nan
    for call in (pca.fit, lambda data: pca.transform(data).compute()):
        with pytest.raises(ValueError, match=r"partition 3: X contains NaN .* row 345, column 2"):
            call(da.from_array(X, 100))
        with pytest.raises(ValueError, match=r"partition 3, .* its start: .* row 45, column 'c2'"):
            call(frame_of(X))
    assert pca.n_samples_ == 400


def test_refusals_and_their_fixes():
    X = correlated(40, 4)
    array, frame, pca = da.from_array(X, 10), frame_of(X), sphering.PCA()
    with pytest.raises(ValueError, match="0 sample"):
        pca.fit(array[array[:, 0] > 1e9])
    with pytest.raises(ValueError, match="needs an axis"):
        pca.fit(frame.c0)
    with pytest.raises(ValueError, match="Column 'label'"):
        pca.fit(frame.assign(label="a"))
    unknown = array[:, array[0] < 1e9]
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        pca.fit(unknown)
    assert pca.fit(unknown.compute_chunk_sizes()).rank_ == 4
    with pytest.raises(TypeError, match="out is a Dask array"):
        pca.transform(array, out=array)
    with pytest.raises(TypeError, match="to_dask_array"):
        sphering.PCA(sample_axis=1).fit(frame)
    assert sphering.PCA(sample_axis=1).fit(frame.to_dask_array(lengths=True)).rank_ == 3


@pytest.fixture(scope="module")
def cluster():
    with (
        distributed.LocalCluster(
            n_workers=3,  # Two are killed.
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    # A killed worker's replacement is sent the config, so that must not hold the client itself.
    with dask.config.set(scheduler="dask.distributed"), cluster.as_current():
        yield cluster


def on_workers(X, chunks):
    """Return X as a Dask array that only a worker can compute."""

    def checked(block):
        distributed.get_worker()
        return block

    return da.from_array(X, chunks).map_blocks(checked, meta=X[:0, :0])


@pytest.mark.parametrize(
    ("shape", "solver"), [((900, 20), "auto"), ((900, 60), "arpack"), ((20, 900), "gram")]
)
def test_a_cluster_gives_the_same_answer(client, shape, solver):
    X = correlated(*shape)
    array = on_workers(X, (shape[0] // 5, shape[1] // 2))
    pca = sphering.PCA(4, svd_solver=solver).fit(array)
    assert_same_fit(pca, sphering.PCA(4).fit(X))
    assert_allclose(pca.inverse_transform(pca.transform(array)).compute(), pca.reconstruct(X))


def test_a_cluster_writes_to_this_process_s_arrays(client):
    X = correlated(300, 4)
    pca = sphering.PCA(2).fit(frame_of(X))
    for out in (np.zeros((300, 2)), zarr.zeros((300, 2), chunks=(64, 2), dtype=float)):
        assert pca.transform(frame_of(X), out=out) is out
        assert_allclose(out[:], pca.transform(X))


@pytest.mark.parametrize(("solver", "fatal_pass"), [("covariance_eigh", 1), ("arpack", 3)])
def test_a_worker_killed_in_the_middle_changes_nothing(client, tmp_path, solver, fatal_pass):
    def read(block, fatal, block_id=None):
        if fatal and block_id[0] == 4:
            with (tmp_path / "reads").open("a") as reads:
                print(os.getpid(), file=reads)
            if len((tmp_path / "reads").read_text().split()) == fatal_pass:
                psutil.Process().kill()
        return block

    X = correlated(900, 60)
    fit = partial(sphering.PCA, 4, svd_solver=solver)
    array = da.from_array(X, (100, -1))
    calm = fit().fit(array.map_blocks(read, False, meta=X[:0]))
    shaken = fit().fit(array.map_blocks(read, True, meta=X[:0]))
    readers = (tmp_path / "reads").read_text().split()
    assert len(readers) > shaken.plan_.passes
    assert readers[fatal_pass - 1] not in readers[fatal_pass:]
    assert_array_equal(shaken.components_, calm.components_)
    assert_array_equal(shaken.explained_variance_, calm.explained_variance_)


def test_results_stay_beside_their_index_however_the_frame_is_optimised(tmp_path):
    local = pd.DataFrame(correlated(60, 20), np.arange(60) * 3, [f"c{j}" for j in range(20)])
    dd.from_pandas(local, npartitions=12).to_parquet(tmp_path)
    frame, names = dd.read_parquet(tmp_path), ["c0", "c1", "c2"]
    whitener = sphering.Whitener().set_output(transform="pandas")
    expected = whitener.fit_transform(local[names])
    for rows in (frame[frame.c5 > local.c5.median()], frame.shuffle("c1")):
        white = whitener.transform(rows[names]).compute()
        assert len(white) == len(rows)
        assert_allclose(white, expected.loc[white.index], atol=1e-12)
    joined = frame.assign(white=whitener.transform(frame[names]).c0).compute()
    assert_allclose(joined.white, expected.c0.loc[joined.index], atol=1e-12)


def test_sparse_chunks_with_their_samples_in_columns():
    X = correlated(60, 4)
    array = da.from_array(X.T, (4, 20)).map_blocks(sparse.csr_array)
    assert_same_fit(sphering.PCA(sample_axis=1).fit(array), sphering.PCA().fit(X))


def test_fits_in_several_threads_leave_the_callers_callbacks_as_they_were():
    array, tasks = da.from_array(correlated(600, 4), (100, 4)), []
    with ThreadPoolExecutor(6) as pool:
        ranks = set(pool.map(lambda _: sphering.PCA().fit(array).rank_, range(30)))
    assert ranks == {4}
    assert not Callback.active
    with Callback(posttask=lambda key, *_: tasks.append(key)):
        sphering.PCA().fit(array)
    assert tasks


@pytest.mark.parametrize("output", ["default", "pandas"])
def test_no_components_give_the_mean_back_lazily(output):
    X = correlated(60, 3)
    pca = sphering.PCA(0).set_output(transform=output)
    back = pca.inverse_transform(pca.fit_transform(frame_of(X)))
    assert_allclose(back.compute(), np.tile(X.mean(axis=0), (60, 1)))
