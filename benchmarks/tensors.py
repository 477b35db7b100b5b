"""Tensors beside plain PyTorch: at full size on a CUDA GPU, and small on the CPU without one."""

from functools import partial

import sphering
from benchmarks.harness import best_times, case, duration

KEPT = 64
BLOCK_CELLS = 2**26


def setting(full, small):
    """Return PyTorch, and float32 rows with variances 1/i and a mean of three spreads."""
    import torch

    device, (n, d) = ("cuda", full) if torch.cuda.is_available() else ("cpu", small)
    torch.manual_seed(0)
    axes = torch.linalg.qr(torch.randn(d, d, device=device))[0]
    mixing = axes * torch.arange(1, d + 1, device=device)[:, None] ** -0.5
    X = torch.empty(n, d, device=device)
    for part in blocks(X):
        part.copy_(torch.randn_like(part) @ mixing + 3 * mixing.norm(dim=0))
    name = torch.cuda.get_device_name() if X.is_cuda else "the CPU, since there is no GPU"
    print(f"{n:,} × {d:,} float32 on {name}", flush=True)
    return torch, X


def blocks(X):
    return X.split(max(1, BLOCK_CELLS // X.shape[1]))


def moments(X, dtype):
    """Return the mean and the float64 covariance, from centred blocks multiplied in `dtype`."""
    mean = sum(part.to(dtype).sum(0).double() for part in blocks(X)) / len(X)
    centred = (part.to(dtype) - mean.to(dtype) for part in blocks(X))
    return mean, sum((part.T @ part).double() for part in centred) / (len(X) - 1)


def compare(torch, routes, error, tolerance):
    """Time the routes, ours first. The ratio is to the quickest other one that is exact."""

    def finished(route):
        result = route()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return result

    runs, errors = {}, {}
    for name, route in routes.items():
        try:
            errors[name], runs[name] = error(finished(route)), partial(finished, route)
        except torch.OutOfMemoryError:
            print(f"    {name:<44} out of memory")
    times = dict(zip(runs, best_times(list(runs.values())), strict=True))
    for name in runs:
        print(f"    {name:<44}{duration(times[name]):>10}   error {errors[name]:.0e}")
    ours = times.pop("sphering")
    if exact := [time for name, time in times.items() if errors[name] <= tolerance]:
        print(f"    {min(exact) / ours:.2f}× the fastest exact route", flush=True)


def fits(full, small):
    torch, X = setting(full, small)
    truth = torch.linalg.eigvalsh(moments(X, torch.float64)[1]).flip(0)[:KEPT].cpu()

    def eigh(covariance):
        return torch.linalg.eigh(covariance())[0].flip(0)[:KEPT]

    routes = {
        "sphering": lambda: sphering.PCA(KEPT).fit(X).explained_variance_.copy(),
        "torch.cov, eigh": partial(eigh, lambda: torch.cov(X.T)),
        "centred float32 blocks, eigh": partial(eigh, lambda: moments(X, torch.float32)[1].float()),
        "centred float64 blocks, eigh": partial(eigh, lambda: moments(X, torch.float64)[1]),
        "torch.pca_lowrank": lambda: torch.pca_lowrank(X, KEPT)[1] ** 2 / (len(X) - 1),
    }
    compare(
        torch, routes, lambda found: (torch.as_tensor(found).cpu() / truth - 1).abs().max(), 1e-4
    )


@case("tensor-tall", "fit 10,000,000 × 768 float32 tensors, k = 64", group="tensors")
def tall():
    fits((10_000_000, 768), (50_000, 768))


@case("tensor-wide", "fit 100,000 × 8,192 float32 tensors, k = 64", group="tensors")
def wide():
    fits((100_000, 8192), (10_000, 2048))


@case("tensor-zca", "ZCA transform of 2,000,000 × 768 float32 tensors", group="tensors")
def zca():
    torch, X = setting((2_000_000, 768), (50_000, 768))
    whitener = sphering.Whitener().fit(X)
    mean, W = (
        torch.tensor(each, device=X.device) for each in (whitener.mean_, whitener.whitening_)
    )
    routes = {
        "sphering": lambda: whitener.transform(X),
        "(X - mean) @ W.T": lambda: (X - mean) @ W.T,
        "addmm, with the mean folded in": lambda: torch.addmm(-(W @ mean), X, W.T),
    }
    compare(torch, routes, sphering.whiteness, 1e-3)
