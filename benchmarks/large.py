"""Data on a cluster, on disk and in a stream, and what the random projection costs in accuracy."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import sphering
from benchmarks.data import synthetic, true_variances, variance_error
from benchmarks.harness import Contest, case, peak_memory


@case("15", "fit 1,000,000 × 64 in Dask, k = 16 (dask-ml)", 10)
def dask_array():
    import dask.array as da
    from dask_ml.decomposition import PCA

    X = synthetic(1_000_000, 64)
    array = da.from_array(X, (100_000, -1))
    return Contest(
        lambda: sphering.PCA(16).fit(array),
        lambda: PCA(16).fit(array),
        variance_error(X),
        lambda: sphering.PCA(16).fit(X),
    )


def stored(save):
    """Compare a fit from disk with IncrementalPCA over the same slices; the limit reads them."""
    from sklearn.decomposition import IncrementalPCA

    X = synthetic(300_000, 128, np.float32)
    folder = tempfile.TemporaryDirectory()
    array = save(Path(folder.name) / "X", X)

    def slices(_kept_alive=folder):
        return (array[start : start + 20_000] for start in range(0, len(X), 20_000))

    def peer():
        pca = IncrementalPCA(16)
        for batch in slices():
            pca.partial_fit(batch)
        return pca

    return Contest(
        lambda: sphering.PCA(16).fit(array),
        peer,
        variance_error(X),
        lambda: sum(map(len, slices())),
    )


@case("hdf5", "fit 300,000 × 128 in HDF5, k = 16 (Incremental)", group="large")
def hdf5():
    import h5py

    return stored(
        lambda path, X: h5py.File(path, "w").create_dataset("X", data=X, chunks=(10_000, 128))
    )


@case("zarr", "the same in compressed Zarr", group="large")
def zarr_array():
    import zarr

    return stored(lambda path, X: zarr.create_array(path, data=X, chunks=(10_000, 128)))


@case("stream", "stream 4 GB and 40 GB of generated batches", group="large")
def stream():
    base = synthetic(40_000, 64)

    def batches(count):
        # Each batch is new memory: the same rows, moved along the first column by 1 or by −1.
        for index in range(count):
            batch = base.copy()
            batch[:, 0] += (-1) ** index
            yield batch

    scatter = np.cov(base, rowvar=False, ddof=0)
    scatter[0, 0] += 1
    truth, times = np.linalg.eigvalsh(scatter)[::-1], []
    sphering.PCA().fit(batches(10))
    for count in (196, 1960):
        resident, start = psutil.Process().memory_info().rss, time.perf_counter()
        pca, extra = peak_memory(lambda count=count: sphering.PCA(ddof=0).fit(batches(count)))
        times.append(time.perf_counter() - start)
        print(
            f"{'stream':<14}{count * base.nbytes / 1e9:.1f} GB, {pca.n_samples_:,} rows: "
            f"{times[-1]:.2f} s, the process peaks at {(resident + extra) / 1e6:.0f} MB, error "
            f"{np.abs(pca.explained_variance_ / truth - 1).max():.0e}"
            f"{'  MISSED' * (resident + extra >= 400e6)}"
        )
    ratio = times[1] / times[0]
    print(f"{'':<14}ten times the rows take {ratio:.1f} times as long{'  MISSED' * (ratio > 11)}")


@case("randomized", "the error of svd_solver='randomized'", group="large")
def randomized():
    n, d, k = 5000, 1000, 50
    random = np.random.default_rng(0)
    noise, axes = random.standard_normal((n, d)), np.linalg.qr(random.standard_normal((d, d)))[0]
    print(f"{n:,} × {d:,} float64, k = {k}: the worst relative error of a variance, over 3 seeds")
    for name, power in (("1/i²", 2), ("1/i", 1), ("1/√i", 0.5), ("flat", 0)):
        X = noise * np.arange(1, d + 1) ** (-power / 2) @ axes
        truth, cells = true_variances(X)[:k], []
        for settings in (
            {"svd_solver": "randomized", "iterated_power": 0},
            {"svd_solver": "randomized", "iterated_power": 2},
            {"svd_solver": "randomized"},
            {"svd_solver": "arpack", "tol": 1e-7},
        ):
            fits = [sphering.PCA(k, random_state=seed, **settings).fit(X) for seed in range(3)]
            error = max(np.abs(fit.explained_variance_ / truth - 1).max() for fit in fits)
            cells.append(f"{fits[0].plan_.solver} {fits[0].plan_.passes:>2} passes {error:.1e}")
        print(f"{name:<6}" + " | ".join(cells), flush=True)
