"""What an option or an odd column adds to a job. The peer is our own fit of the plain data."""

import dask.array as da
import numpy as np
from scipy import sparse

from benchmarks.data import synthetic
from benchmarks.harness import Contest, case
from benchmarks.sparse import log_counts
from sphering import PCA


def beside_plain(plain, changed, k, solver="auto", sample_weight=None, **options):
    return Contest(
        lambda: PCA(k, svd_solver=solver, **options).fit(changed, sample_weight=sample_weight),
        lambda: PCA(k, svd_solver=solver).fit(plain),
    )


@case("dask-drop", "Dask 50 × 3,000, missing='drop', no NaN", 0.5, "options")
def dask_drop():
    X = da.from_array(synthetic(50, 3000), (25, 1000))
    return beside_plain(X, X, None, missing="drop")


@case("sparse-drop", "sparse 6,000 × 6,000, k = 10, one NaN dropped", 0.5, "options")
def sparse_drop():
    X = log_counts(6000, 6000, 0.01)
    gappy = X.copy()
    gappy.data[1000] = np.nan
    return beside_plain(X, gappy, 10, missing="drop")


@case("sparse-weight", "sparse 6,000 × 6,000, k = 10, weights", 0.5, "options")
def sparse_weights():
    X = log_counts(6000, 6000, 0.01)
    return beside_plain(X, X, 10, sample_weight=np.random.default_rng(0).random(6000))


@case("sparse-time", "sparse 20,000 × 30,000, k = 10, Unix milliseconds", 0.33, "options")
def sparse_time():
    X = log_counts(20_000, 30_000, 0.005, np.float64)
    times = 1.7e12 + np.random.default_rng(0).uniform(0, 3e10, (20_000, 1))
    return beside_plain(X, sparse.hstack([X, times], format="csr"), 10)


def with_huge_cell(rows, width):
    X = synthetic(rows, width)
    changed = X.copy()
    changed[7, 11] = 1e20
    return beside_plain(X, changed, 5)


for name, (rows, width) in {
    "square": (1000, 1000),
    "tall": (20_000, 500),
    "wide": (300, 20_000),
}.items():
    case(f"huge-{name}", f"{rows:,} × {width:,}, k = 5, one cell of 1e20", 0.33, "options")(
        lambda rows=rows, width=width: with_huge_cell(rows, width)
    )
