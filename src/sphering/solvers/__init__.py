"""From a source to its spectrum. A solver is a file with the two functions of `Solver`."""

from typing import Protocol

from sphering.solvers import blockwise, covariance, direct, gram, lanczos, randomized
from sphering.solvers.costs import Cost
from sphering.solvers.request import Request, Solution
from sphering.sources.protocol import Source, Traits


class Solver(Protocol):
    """What the planner asks of a solver's module."""

    def cost(self, traits: Traits, request: Request) -> Cost | None:
        """Estimate the work, or return None if this solver cannot do it."""

    def solve(self, source: Source, request: Request) -> Solution:
        """Do it, or raise `GaveUpError` to have the planner try another solver."""


# By their values of `svd_solver`.
SOLVERS: dict[str, Solver] = {
    "covariance_eigh": covariance,
    "gram": gram,
    "arpack": lanczos,
    "randomized": randomized,
    "full": direct,
}

# For a request that has a `partition`.
BLOCK_SOLVERS: dict[str, Solver] = {"covariance_eigh": blockwise}
