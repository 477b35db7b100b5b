"""Sparse data."""

import sys
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn import decomposition

import sphering
from benchmarks.harness import Contest, best_times, case, duration


def log_counts(n, d, fill, dtype=np.float32):
    """Return log(1 + counts) like a single-cell experiment's: cell types over uneven genes."""
    random, types = np.random.default_rng(0), 60
    rates = np.exp(random.normal(0, 1.2, d) + random.normal(0, 0.8, (types, d)))
    for _ in range(20):
        rates *= fill / (1 - np.exp(-rates)).mean()
    chances = (1 - np.exp(-rates)).astype(np.float32)
    shares = 1 / np.arange(1, types + 1)
    kinds, parts = random.choice(types, n, p=shares / shares.sum()), []
    for part in np.array_split(kinds, max(1, n * d // 2**22)):
        block = sparse.csr_array(random.random((len(part), d), np.float32) < chances[part])
        means = rates[part.repeat(np.diff(block.indptr)), block.indices]
        block.data = np.log(2 + random.poisson(means / 2)).astype(dtype)
        parts.append(block)
    return sparse.vstack(parts, format="csr")


def variance_error(X, k):
    """Return a function that measures an estimator's variances against ARPACK's in float64."""

    @cache
    def truth():
        wide, (n, d) = X.astype(float), X.shape
        mean = wide.mean(axis=0)

        def times(vector):
            return wide.T @ (wide @ vector - mean @ vector) / (n - 1)

        return eigsh(LinearOperator((d, d), times), k, tol=1e-8, return_eigenvectors=False)[::-1]

    return lambda estimator: np.abs(estimator.explained_variance_ / truth() - 1).max()


def single_cell():
    X = log_counts(50_000, 10_000, 0.035)
    sphering.PCA(50).fit(X)  # The first fit loads Numba, which is no part of its memory.
    return Contest(
        lambda: sphering.PCA(50).fit(X),
        lambda: decomposition.PCA(50).fit(X),
        variance_error(X, 50),
        result_bytes=8 * 50 * 10_000,
    )


@case("13", "fit sparse 50,000 × 10,000 float32, k = 50, Numba", 4.5)
def with_numba():
    import numba  # noqa: F401  Without it this row would be the next.

    return single_cell()


@case("13-scipy", "the same without Numba", 1.5)
def without_numba():
    sys.modules["numba"] = None
    return single_cell()


def compare(label, X, k):
    """Print the times of a fit and of a transform, and that of one row."""
    ours, peer, row = sphering.PCA(k).fit(X), decomposition.PCA(k).fit(X), X.tocsr()[:1]
    for name, call in (
        (f"fit by {ours.plan_.solver}", lambda estimator: estimator.fit(X)),
        ("transform", lambda estimator: estimator.transform(X)),
        ("transform one row", lambda estimator: estimator.transform(row)),
    ):
        slow, quick = best_times([lambda f=call: f(peer), lambda f=call: f(ours)], budget=1)
        work = f"{label}, k = {k}: {name}"
        print(
            f"{work:<66}{duration(slow):>10}{duration(quick):>10}{slow / quick:>7.2f}×", flush=True
        )


@case("sparse-shapes", "fit and transform sparse data of other shapes", group="large")
def shapes():
    for n, d, fill, k in (
        (200, 100, 0.1, 5),
        (1000, 300, 0.05, 10),
        (3000, 2000, 0.03, 30),
        (500_000, 200, 0.03, 20),
        (1000, 30_000, 0.03, 30),
        (10_000, 50_000, 0.002, 20),
    ):
        compare(f"{n:,} × {d:,}, {fill:.1%} filled", log_counts(n, d, fill, np.float64), k)


@case("sparse-formats", "fit and transform CSC and COO", group="large")
def formats():
    X = log_counts(20_000, 5000, 0.035)
    entries, order = X.tocoo(), np.random.default_rng(0).permutation(X.nnz)
    shuffled = sparse.coo_array((X.data[order], np.array(entries.coords)[:, order]), X.shape)
    for label, matrix in (("CSR", X), ("CSC", X.tocsc()), ("shuffled COO", shuffled)):
        compare(f"20,000 × 5,000 {label}", matrix, 50)
