"""How the planner's pick compares with the best exact solver, over a grid of jobs."""

import numpy as np

import sphering
from benchmarks.data import synthetic
from benchmarks.harness import best_times, case, duration
from sphering.containers import open_data
from sphering.model import Settings, planner

SHAPES = {
    (100_000, 128): [2],
    (30_000, 512): [2, 50],
    (10_000, 1500): [2, 20, 200],
    (2000, 2000): [5, 100, 0.5],
    (6000, 3000): [10, 150],
    (600, 700): [3, None],
    (200, 40_000): [5],
    (1500, 12_000): [2, 30, 300],
}
SOLVERS = ["covariance_eigh", "gram", "arpack"]

# A solver that is expected to take this many times as long as the best is not timed.
HOPELESS = 8


@case("planner", "the planner's pick against each exact solver", group="large")
def grid():
    print(f"{'job':<36}{'pick':<17}{'auto':>9}", *(f"{name + ' (guess)':>24}" for name in SOLVERS))
    ratios = [
        compare(X, k)
        for shape, counts in SHAPES.items()
        for X in (synthetic(*shape, dtype) for dtype in (np.float32, np.float64))
        for k in counts
    ]
    print(
        f"{len(ratios)} jobs; the pick took at most {max(ratios):.2f} times the best solver's time"
    )


def compare(X, k):
    data = open_data(X)
    routes = planner.routes(data.source.traits, Settings(n_components=k).request(data.layout))
    guesses = {plan.solver: guess for guess, plan, _ in routes if guess <= HOPELESS * routes[0][0]}
    # By name Lanczos runs on to rounding, unless `tol` lets it stop where "auto" would.
    fits = {name: sphering.PCA(k, svd_solver=name, tol=1).fit for name in ["auto", *guesses]}
    times = best_times([lambda fit=fit: fit(X) for fit in fits.values()], budget=1)
    times = dict(zip(fits, times, strict=True))
    ratio = times["auto"] / min(times.values())
    cells = [
        f"{duration(times[s])} ({duration(guesses[s])})" if s in times else "" for s in SOLVERS
    ]
    job, pick = f"{X.shape[0]} × {X.shape[1]} {X.dtype}, k = {k}", routes[0].plan.solver
    print(
        f"{job:<36}{pick:<17}{duration(times['auto']):>9}",
        *(f"{cell:>24}" for cell in cells),
        f"{ratio:6.2f}",
        flush=True,
    )
    return ratio
