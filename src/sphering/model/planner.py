"""Choose the cheapest exact solver that fits in memory, before any work is done."""

import math
from typing import NamedTuple

from sphering.core import memory
from sphering.core.linalg import is_partial
from sphering.core.precision import SINGLE_TOLERANCE
from sphering.solvers import lanczos, randomized
from sphering.solvers.request import Request
from sphering.sources.base import Source
from sphering.sources.rows import Rows

# Seconds on two cores, fitted to `python -m benchmarks planner`. Only their ratios matter.
_FLOP = 1.1e-11  # One float64 operation in a large product; float32 takes half as long.
_THIN_FLOP = 1.3e-11  # The same in a product with a block of vectors.
_CELL = 4e-10  # Reading and centring one float64.
_EIGEN = 1.1e-10  # Times the cube of the size, for all eigenvectors.
_PARTIAL_EIGEN = 3.2e-11
_SMALL_EIGEN = 7e-8  # Times its square: what does not run at the speed of a product.
_STEP = 3e-4  # The fixed cost of a Lanczos step, or of the Gram solver's passes.

# Under this many multiplications no other solver can be quicker than the covariance.
_TRIVIAL = 2**21

# How many rows to expect of a stream.
_UNKNOWN_ROWS = 100_000

_BLOCKS = 40 * 2**20


class Plan(NamedTuple):
    """Which solver a fit used, and why.

    Attributes
    ----------
    solver : str
        A value of `svd_solver`.
    reason : str
    passes : int
        How often the data was read; until the fit ends, an estimate.
    memory : int
        An estimate of the bytes needed beyond the input.
    """

    solver: str
    reason: str
    passes: int
    memory: int

    def __str__(self) -> str:
        passes = f"{self.passes} pass{'es' * (self.passes != 1)}"
        return f"{self.solver}: {self.reason} ({passes}, about {memory.in_words(self.memory)})"


class Route(NamedTuple):
    """A plan, and the seconds that it is expected to take."""

    seconds: float
    plan: Plan


def routes(source: Source, request: Request, solver: str) -> list[Route]:
    """Return the routes to try in turn, or refuse the job if none fits in memory."""
    width = source.layout.width
    rows = source.n_rows or max(_UNKNOWN_ROWS, width)
    if solver == "auto" and max(rows, width) * width**2 <= _TRIVIAL:
        reason = f"the {width} × {width} covariance is small"
        return [Route(0, Plan("covariance_eigh", reason, 1, 8 * width * (5 * width + rows)))]
    offers = _offers(source, request, rows, width)
    if solver in offers:
        seconds, plan = offers[solver]
        chosen = [Route(seconds, plan._replace(reason="it was asked for by name"))]
    else:
        exact = [offers[name] for name in ("covariance_eigh", "gram", "arpack") if name in offers]
        chosen = sorted(exact, key=lambda route: route.seconds)
        if solver != "auto":
            chosen = [
                Route(seconds, plan._replace(reason=f"{solver!r} cannot serve: {plan.reason}"))
                for seconds, plan in chosen
            ]
    fitting = [route for route in chosen if memory.fits(route.plan.memory)]
    if not fitting:
        least = min((route.plan for route in chosen), key=lambda plan: plan.memory)
        job = f"Fitting {width:,} columns by {least.solver!r}"
        memory.require(least.memory, job, _advice(source, request, solver))
    return fitting or chosen


def _offers(source: Source, request: Request, n: int, d: int) -> dict[str, Route]:
    """Estimate the time and memory of each solver that can do this job."""
    side, complete = min(n, d), request.needs_all(n, d)
    count = request.size(n, d)
    if request.fraction is not None:
        count = math.ceil(side**request.fraction / 2)  # About right if variances fall as 1/i.
    asked = None if request.fraction else count
    single = source.layout.grain.tolerance == SINGLE_TOLERANCE
    narrow = 0.5 if (single and source.rereadable) or source.layout.dtype.itemsize == 1 else 1
    read, result = n * d * (_CELL + source.read_cost), 8 * count * d

    reason = f"the {d:,} × {d:,} covariance is the quickest exact route"
    if not source.rereadable:
        reason = "the data can be read only once"
    elif complete and n < d:
        reason = f"the method needs all {d:,} axes"
    seconds = read * narrow + n * d * d * _FLOP * narrow
    sparse = source.sparsity
    if sparse and sparse.moments < math.inf:
        seconds = n * sparse.moments
    seconds += _eigen(d, asked)
    size = _BLOCKS + 8 * d * d * (4 if is_partial(d, asked) else 7)
    offers = {"covariance_eigh": Route(seconds, Plan("covariance_eigh", reason, 1, size))}
    if not source.rereadable:
        return offers

    wide = isinstance(source, Rows) and n < d and not complete
    size = result + 64 * n * math.isqrt(n * d) if wide else 8 * 24 * d * d
    offers["full"] = Route(math.inf, Plan("full", "", 2, _BLOCKS + size))
    if wide:
        reason = f"the data is wide, and its Gram matrix only {n:,} × {n:,}"
        seconds = _STEP + 4 * read + n * d * (n + 2 * count) * _FLOP + _eigen(n, asked)
        seconds += 2 * n * d * getattr(source, "band_cost", 0) - (read if sparse else 0)
        if sparse and sparse.gram < math.inf:
            combining = sparse.product * count / (2 * lanczos.WIDTH)
            seconds = _STEP + n * (sparse.diagonal + sparse.gram + combining) + _eigen(n, asked)
        offers["gram"] = Route(seconds, Plan("gram", reason, 3, _BLOCKS + result + 56 * n * n))
    if complete or count == d:
        return offers

    passes = randomized.iterations(request, count, side) + 2
    size = _BLOCKS + 8 * 8 * d * (count + request.n_oversamples)
    offers["randomized"] = Route(math.inf, Plan("randomized", "", passes, size))
    # Variances that fall as 1/i take this many steps; a flatter spectrum takes more.
    passes = math.ceil((6 if single else 8) + (2.6 if single else 3) * count / lanczos.WIDTH)
    block = lanczos.block_width(source)
    basis = min(d, lanczos.basis_size(count, block))
    rate = _THIN_FLOP * (0.5 if single else 1)
    step = _STEP + n * (
        sparse.product if sparse else d * (4 * lanczos.WIDTH * rate + source.read_cost)
    )
    length = n if lanczos.goes_by_rows(source) else d
    step += lanczos.WIDTH * (4 * length * basis * _THIN_FLOP + 16 * d * _CELL * bool(sparse))
    step += _eigen(basis // 2, None)
    # A quarter of the block takes twice the passes, each half as long.
    narrowing = math.sqrt(lanczos.WIDTH / block)
    passes, step = math.ceil(passes * narrowing), step / narrowing
    reason = f"{count:,} components are few for {d:,} columns"
    size = _BLOCKS + 8 * (d * (basis + 4 * count + 8 * lanczos.WIDTH) + 4 * basis**2)
    seconds = (n * sparse.diagonal if sparse else read) + passes * step
    offers["arpack"] = Route(seconds, Plan("arpack", reason, passes, size))
    return offers


def _eigen(size: int, count: int | None) -> float:
    if is_partial(size, count):
        return _PARTIAL_EIGEN * size**3 + _SMALL_EIGEN * size * (size / 3 + 4 * (count or 0))
    return _EIGEN * size**3 + _SMALL_EIGEN * size**2


def _advice(source: Source, request: Request, solver: str) -> str:
    if solver != "auto":
        return "Pass svd_solver='auto', which picks a route that fits."
    if not source.rereadable:
        return "Pass an array, or Batches(function), which can be read again, and set n_components."
    if request.complete and not request.factored:
        return "Pass method='zca-cor', which stays factored on wide data, with shrinkage too."
    return "Pass a small n_components or, for images, use BlockWhitener or ConvWhitener."
