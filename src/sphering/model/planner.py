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
_FLOP = 9e-12  # One float64 operation in a large product; float32 takes half as long.
_THIN_FLOP = 1.3e-11  # The same in a product with a block of vectors.
_CELL = 4e-10  # Reading and centring one float64.
_EIGEN = 6e-11  # Times the cube of the size, for all eigenvectors.
_PARTIAL_EIGEN = 1.8e-11
_SMALL_EIGEN = 3.5e-8  # Times its square: what does not run at the speed of a product.
_REPAIR = 6  # How many times as long it takes to decompose a singular covariance.
_SPARSE_SQUARE = 2e-8  # Laying out one cell of a product of sparse matrices.
_STEP = 3e-4  # The fixed cost of a Lanczos step, or of the Gram solver's passes.

# A GPU reads this many times faster than those cores, and multiplies this many times faster. Most
# have little float64 hardware. Its decompositions wait mostly for their steps and their transfers.
_GPU_READS, _GPU_PRODUCTS, _GPU_SLOW_DOUBLE = 80, 220, 4
_GPU_EIGEN = (1.5e-12, 1e-8, 1e-5)  # Times the cube of the size, its square, and the size.
_GPU_STEP = 2e-3  # Starting a pass's kernels, and waiting for its result.

# Under this many multiplications no other solver can be quicker than the covariance.
_TRIVIAL = 2**21

# How many rows to expect of a stream.
_UNKNOWN_ROWS = 100_000

# Every solver holds blocks of this many bytes, and this many numbers for each column.
_BLOCKS = 40 * 2**20
_PER_COLUMN = 10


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
    rows, width = _expected_shape(source)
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
    # Asking for the free memory takes as long as a small fit, and only Lanczos needs a reserve.
    if chosen[0].plan.solver != "arpack" and memory.fits(chosen[0].plan.memory):
        return chosen
    fitting = [route for route in chosen if memory.fits(route.plan.memory)]
    if not fitting:
        least = min((route.plan for route in chosen), key=lambda plan: plan.memory)
        job = f"Fitting {width:,} columns by {least.solver!r}"
        memory.require(least.memory, job, _advice(source, request, solver))
    return fitting or chosen


def direct_plan(source: Source, request: Request) -> Plan:
    """Return the plan for data whose columns' units turned out too far apart for Lanczos."""
    offers = _offers(source, request, *_expected_shape(source))
    plan = offers.get("gram", offers["covariance_eigh"]).plan
    memory.require(
        plan.memory,
        "The columns' units are too far apart to find so many components by Lanczos, and "
        f"{plan.solver!r}",
        "Ask for fewer components, or standardise the columns: scale=True, or a '-cor' method.",
    )
    return plan._replace(reason="the columns' units are too far apart for Lanczos")


def _expected_shape(source: Source) -> tuple[int, int]:
    width = source.layout.width
    return source.n_rows or max(_UNKNOWN_ROWS, width), width


class _Job(NamedTuple):
    """What the estimates depend on: n rows of d columns, and k axes to expect."""

    source: Source
    request: Request
    n: int
    d: int
    k: int

    @property
    def single(self) -> bool:
        return self.source.layout.grain.tolerance == SINGLE_TOLERANCE

    @property
    def complete(self) -> bool:
        return self.request.needs_all(self.n, self.d)

    @property
    def wide(self) -> bool:
        """Whether the data is better read by columns."""
        return isinstance(self.source, Rows) and self.n <= self.d and not self.complete

    @property
    def asked(self) -> int | None:
        """The number of axes, if that is known in advance."""
        return None if self.request.fraction else self.k

    @property
    def read(self) -> float:
        """The seconds that a pass spends on reading and centring."""
        return self.n * self.d * (_CELL + self.source.read_cost) / self.read_speed

    @property
    def read_speed(self) -> float:
        return _GPU_READS if self.source.gpu else 1

    def product_speed(self, single: bool) -> float:
        """How many times faster than the host the rows' place multiplies."""
        if not self.source.gpu:
            return 1
        return _GPU_PRODUCTS if single or self.source.gpu.has_fast_double else _GPU_SLOW_DOUBLE

    def eigen(self, size: int) -> float:
        """The seconds that a matrix of the rows' products takes to decompose."""
        if self.source.gpu and self.source.gpu.takes(size):
            cubic, square, linear = _GPU_EIGEN
            return ((cubic * size + square) * size + linear) * size
        return _eigen(size, self.asked)

    def route(self, solver: str, reason: str, seconds: float, passes: int, floats: int) -> Route:
        """Describe a route whose own matrices hold this many float64 numbers."""
        size = _BLOCKS + 8 * (floats + _PER_COLUMN * self.d)
        return Route(seconds, Plan(solver, reason, passes, size))


def _offers(source: Source, request: Request, n: int, d: int) -> dict[str, Route]:
    """Estimate the time and memory of each solver that can do this job."""
    count = request.size(n, d)
    if request.fraction is not None:
        count = math.ceil(min(n, d) ** request.fraction / 2)  # Right if variances fall as 1/i.
    job = _Job(source, request, n, d, count)
    estimates = [_covariance]
    if source.rereadable:
        estimates += [_direct, _gram] if job.wide else [_direct]
        estimates += [] if job.complete or count == d else [_randomized, _lanczos]
    return {route.plan.solver: route for route in (estimate(job) for estimate in estimates)}


def _covariance(job: _Job) -> Route:
    source, _, n, d, _ = job
    reason = f"the {d:,} × {d:,} covariance is the quickest exact route"
    if not source.rereadable:
        reason = "the data can be read only once"
    elif job.complete and n < d:
        reason = f"the method needs all {d:,} axes"
    narrow = (job.single and source.rereadable) or source.layout.dtype.itemsize == 1
    seconds = (job.read + n * d * d * _FLOP / job.product_speed(narrow)) * (0.5 if narrow else 1)
    if source.sparsity and source.sparsity.moments < math.inf:
        seconds = n * source.sparsity.moments + d * d * _SPARSE_SQUARE
    # With no more rows than columns the matrix is singular, and sure to need its repair.
    is_singular = n <= d and not is_partial(d, job.asked)
    floats = d * d * (13 if is_singular else 4 if is_partial(d, job.asked) else 7)
    seconds += job.eigen(d) * (_REPAIR if is_singular and job.k >= n - 1 else 1)
    return job.route("covariance_eigh", reason, seconds, 1, floats)


def _direct(job: _Job) -> Route:
    _, _, n, d, count = job
    floats = count * d + 8 * n * math.isqrt(n * d) if job.wide else 24 * d * d
    return job.route("full", "", math.inf, 2, floats)


def _gram(job: _Job) -> Route:
    source, _, n, d, count = job
    assert isinstance(source, Rows)
    sparse = source.sparsity
    if sparse and sparse.gram < math.inf:
        seconds = n * n * _SPARSE_SQUARE
        seconds += n * (sparse.diagonal + sparse.gram + sparse.product * count / (4 * sparse.block))
    else:
        seconds = (3 if sparse else 4) * job.read + 2 * n * d * source.band_cost
        seconds += n * d * (n + 2 * count) * _FLOP / job.product_speed(False)
    seconds += _STEP + job.eigen(n)
    reason = f"the data is wide, and its Gram matrix only {n:,} × {n:,}"
    return job.route("gram", reason, seconds, 3, count * d + 7 * n * n)


def _randomized(job: _Job) -> Route:
    _, request, n, d, count = job
    passes = randomized.iterations(request, count, min(n, d)) + 2
    return job.route("randomized", "", math.inf, passes, 8 * d * (count + request.n_oversamples))


def _lanczos(job: _Job) -> Route:
    source, _, n, d, count = job
    sparse, full, block = source.sparsity, lanczos.WIDTH, lanczos.block_width(source, count)
    basis = min(d, lanczos.basis_size(count, block))
    length = n if lanczos.goes_by_rows(source) else d
    if sparse:
        # Sparse data's variances are flatter, and its passes cheap beside the work on the basis.
        passes = math.ceil(10 + 3.6 * count / block)
        step = _STEP / 3 + n * sparse.product * block / sparse.block
        step += block * (2 * d * _CELL + length * basis * _FLOP * 3)
        seconds = n * sparse.diagonal + passes * step + 5 * _eigen(basis, None)
    else:
        # Variances that fall as 1/i take this many steps; a flatter spectrum takes more.
        passes = math.ceil(6 + 2.6 * count / full if job.single else 8 + 3 * count / full)
        mean_basis = min(basis, passes * full) // 2
        step = _STEP + 4 * full * length * basis * _THIN_FLOP + _eigen(mean_basis, None)
        speed = min(job.read_speed, job.product_speed(job.single)) * (2 if job.single else 1)
        step += n * d * (4 * full * _THIN_FLOP / speed + source.read_cost)
        step += _GPU_STEP if source.gpu else 0
        # A quarter of the block takes twice the passes, each half as long.
        narrowing = math.sqrt(full / block)
        passes = math.ceil(passes * narrowing)
        seconds = job.read + passes * step / narrowing
    floats = d * (basis + 4 * count + 8 * full) + 4 * basis**2
    reason = f"{count:,} components are few for {d:,} columns"
    return job.route("arpack", reason, seconds, passes, floats)


def _eigen(size: int, count: int | None) -> float:
    if is_partial(size, count):
        return _PARTIAL_EIGEN * size**3 + _SMALL_EIGEN * size * (size / 3 + 8 * (count or 0))
    return _EIGEN * size**3 + _SMALL_EIGEN * size**2


def _advice(source: Source, request: Request, solver: str) -> str:
    if solver != "auto":
        return "Pass svd_solver='auto', which picks a route that fits."
    if not source.rereadable:
        return "Pass an array, or Batches(function), which can be read again, and set n_components."
    if request.complete and not request.factored:
        return "Pass method='zca-cor', which stays factored on wide data, with shrinkage too."
    return "Pass a small n_components or, for images, use BlockWhitener or ConvWhitener."
