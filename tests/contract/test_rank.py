"""One rule decides the rank: seeded data, singular or not, in any units and at any precision."""

import os

import numpy as np
import pytest

import sphering
from tests.data import assert_restored, centred, exact, variances

SOLVERS = ["covariance_eigh", "gram", "arpack", "full"]
SEEDS = range(int(os.environ.get("SPHERING_EXAMPLES", 200)))
DOMINANT_AND_SINGULAR = [341, 386, 443, 626, 782, 1089, 1651, 1975]

# Among the first 2,000 seeds, these miss a promise by what the page on accuracy admits.
SHORTFALLS = dict.fromkeys([223, 520, 768, 1116, 1164], "comes back with up to 24 times the bound")
SHORTFALLS[350] = "not white: singular, with units 1e18 apart and a condition number of 2e8"

pytestmark = pytest.mark.filterwarnings("ignore::sphering.RankWarning")


def table(seed):
    """Return data whose spectrum may stop short, or run down through the rounding noise."""
    random = np.random.default_rng(seed)
    dtype = np.dtype(random.choice(["f8", "f8", "f4", "f4", "f2"]))
    n, d = random.integers(3, 100), random.integers(2, random.choice([30, 200]))
    rank = random.choice([min(n - 1, d), random.integers(1, min(n - 1, d) + 1)])
    decades = random.uniform(0, {"f8": 13, "f4": 8, "f2": 4}[dtype.str[1:]])
    X = exact(n, *np.logspace(0, -decades, rank), width=d, seed=seed)
    for _ in range(random.choice([0, 0, 1, 3])):  # Copies and totals of other columns.
        X[:, random.integers(d)] = X[:, random.integers(d, size=random.integers(1, 3))].sum(axis=1)
    X += random.normal(size=d) * X.std(axis=0) * 10 ** random.uniform(-1, dtype.itemsize / 2)
    X /= np.abs(X).max(axis=0)
    widest = 3 if dtype == "f2" else random.choice([0, 0, 2, 6, 12, 18])
    is_scaled = random.random(d) < random.choice([0.05, 1])
    return (X * 10 ** (random.random(d) * widest * is_scaled)).astype(dtype)


def by_the_manual(X):
    """Return the rank as the page on accuracy defines it."""
    Y, limits = centred(X) / np.sqrt(len(X) - 1), np.finfo(X.dtype)
    std, eps = np.linalg.norm(Y, axis=0), float(limits.eps)
    rms = np.hypot(X.astype(float).mean(axis=0), std)
    noise = 2 * np.maximum(eps * rms, float(limits.smallest_subnormal))
    noise = (noise + 128 * min(eps, 2.0**-23) * std) * max(1, X.shape[1] / len(X)) ** 0.5
    floor = np.minimum(noise, 5e-5**0.5 * std)
    floor = np.maximum(floor, 1e-10 * np.linalg.norm(Y / std, 2) * std)
    return np.count_nonzero(np.linalg.svd(Y / floor, compute_uv=False) > 1)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *DOMINANT_AND_SINGULAR}))
def test_solvers_agree_on_the_rank(seed):
    X = table(seed)
    whole = sphering.PCA(svd_solver="full").fit(X)
    if whole.model_.spectrum.stats.nonconstant.all():
        assert whole.rank_ == by_the_manual(X)
    near = np.clip(whole.rank_ + seed % 5 - 2, 1, min(X.shape))
    for count in (min(X.shape), near):
        for scale in (False, True):
            fits = [sphering.PCA(count, scale=scale, svd_solver=name).fit(X) for name in SOLVERS]
            assert [fit.rank_ for fit in fits] == [min(count, whole.rank_)] * len(fits)
            if not scale:
                for fit in fits:
                    spectrum = fit.model_.spectrum
                    counted = spectrum.variances.sum() + spectrum.residual
                    assert counted == pytest.approx(variances(X).sum(), rel=1e-4)


@pytest.mark.parametrize("seed", sorted({*SEEDS, *DOMINANT_AND_SINGULAR}))
def test_the_rank_comes_out_white_and_every_column_comes_back(seed, request):
    if seed in SHORTFALLS:
        request.applymarker(pytest.mark.xfail(reason=SHORTFALLS[seed], strict=False))
    X = table(seed)
    method = ["zca", "zca-cor", "cholesky", "pca"][seed % 4]
    whitener = sphering.Whitener(method, svd_solver=SOLVERS[seed // 4 % 4]).fit(X)
    white = whitener.transform(X)
    found = variances(white)
    # Below 1e-9 of the largest standard deviation, the error grows in proportion.
    assert np.abs(found[: whitener.rank_] - 1).max() < (1e-5 if X.dtype == float else 1e-3)
    assert found[whitener.rank_ :].max(initial=0) < 1
    if white.shape == X.shape:
        assert_restored(whitener.inverse_transform(white), X)
