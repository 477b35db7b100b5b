"""Regularised iterative PCA: fill the missing values, fit, and repeat until they settle."""

from typing import NamedTuple

import numpy as np

from sphering.containers import open_data
from sphering.core.imputer import Imputer
from sphering.core.precision import Array
from sphering.errors import Argument, ConvergenceError, InputError, Phrase
from sphering.model import planner
from sphering.solvers.request import Request
from sphering.sources.protocol import Source
from sphering.sources.views.missing import Imputed
from sphering.sources.views.observed import observed_stats, sample_rows

MOST_ROUNDS = 2000

# Cells settle to the promised accuracy within tens of rounds, unless the data hardly determines
# them. Then, after this many rounds, moving by this share of their deviation counts as settled.
_EXACT_ROUNDS, _SETTLED = 200, 1e-4

# Cross-validation hides this share of a sample's cells. The sample has four rows for each column,
# within these bounds on its rows and its cells.
_HIDDEN_SHARE = 0.1
_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_CELLS = 2000, 16, 2**22

# Ranks are compared by their errors, which settle long before the cells do. A rank must cut the
# squared error by this much to be worth its time, and the search ends after two that do not.
_TRIAL_ROUNDS, _TRIAL_TOLERANCE = 30, 3e-3
_WORTHWHILE = 0.99
_PATIENCE = 2

# How many rows of the sample are watched to see whether the cells still move.
_WATCHED_ROWS = 256


class _Imputation(NamedTuple):
    """Rows to fill: their `fullness` as in `RowSample`, and some incomplete `watched` rows."""

    source: Source
    request: Request
    fullness: Array
    watched: Array

    def freedom(self, rank: int) -> float:
        """Return the cells present less the parameters of a fit of this rank."""
        counts = np.arange(len(self.fullness))
        spare = self.fullness @ np.maximum(counts - rank, 0)
        return float(spare - (rank + 1) * max(0, counts[-1] - rank))

    def settle(
        self, imputer: Imputer, rank: int, tolerance: float, rounds: int
    ) -> tuple[Imputer, int, float]:
        """Return the last imputer, the passes made, and how far the last one moved the cells."""
        missing, before = np.isnan(self.watched), imputer.filled(self.watched)
        count, width = self.fullness.sum(), len(self.fullness) - 1
        request, passes = self.request._replace(components=rank), 0
        for done in range(rounds):
            solution, plan = planner.solve(self.source.viewed(Imputed(imputer)), request)
            spectrum, stats = solution.spectrum.leading(rank), solution.spectrum.stats
            squares = spectrum.residual * stats.divisor / stats.weight * count
            # In wide data, noise gathers in the few directions that the rows span.
            noise = squares / self.freedom(rank) * max(1, width / count) if rank else 0
            imputer = Imputer.of(spectrum, noise)
            after = imputer.filled(self.watched)
            moved = float(np.linalg.norm((after - before) / stats.std) / missing.sum() ** 0.5)
            before, passes = after, passes + plan.passes
            if moved <= tolerance or (done >= _EXACT_ROUNDS and moved <= _SETTLED):
                break
        return imputer, passes, moved


def fit_imputer(source: Source, wanted: Request) -> tuple[Imputer, int]:
    """Return the imputer that the filled rows reproduce, and the number of times they were read.

    It has `n_components` axes if that is a count that leaves noise to measure. Otherwise it works
    on standardised columns, with the rank that best predicts some hidden cells. It is centred even
    if the fit is not, so that it never does worse than the columns' means.
    """
    if not source.traits.rereadable:
        problem = "{} reads the rows many times, and these can be read only once"
        raise InputError(
            Phrase(problem, Argument("missing", "impute")),
            "pass an array or Batches(function) to fit",
            Phrase("pass {}", Argument("missing", "drop")),
        )
    observed, width = observed_stats(source), source.traits.layout.width
    size = max(_LEAST_SAMPLE_ROWS, min(max(_SAMPLE_ROWS, 4 * width), _SAMPLE_CELLS // width))
    sample = sample_rows(source, observed, size)
    varying = observed.nonconstant
    hidden = np.random.default_rng(0).random(sample.rows.shape) < _HIDDEN_SHARE
    hidden[0, 0] = True
    masked = np.where(hidden, np.nan, sample.rows)
    # Weights that sum to less than the rows are shares, not counts.
    fullness = sample.fullness[: varying.sum() + 1] * max(1, len(masked) / sample.fullness.sum())

    request = Request(
        ddof=0, standardise=wanted.standardise, input_precision=wanted.input_precision
    )
    rank = wanted.components
    job = _Imputation(source, request, fullness, masked[:_WATCHED_ROWS])
    start = Imputer(observed.mean, np.ones(width), np.empty((0, width)))
    if rank is None or rank >= len(masked) or job.freedom(rank) <= 0:
        job = job._replace(request=request._replace(standardise=True))
        rank, start = _best_rank(job, start, sample.rows, masked, varying)
    tolerance = source.traits.layout.precision.tolerance
    imputer, passes, moved = job.settle(start, rank, tolerance, MOST_ROUNDS)
    if moved > max(tolerance, _SETTLED):
        raise ConvergenceError(
            f"Imputation with {rank} components did not converge: after {MOST_ROUNDS} rounds the "
            f"filled cells still move by {moved:.2g} of their standard deviation",
            "ask for fewer components",
            "standardise the columns",
            Phrase("pass {}", Argument("missing", "drop")),
        )
    return imputer, passes + 2


def _best_rank(
    whole: _Imputation, imputer: Imputer, rows: Array, masked: Array, varying: Array
) -> tuple[int, Imputer]:
    """Return the best of ranks 0, 1, 2, 3, 4, 6, 9, … on `masked`, each begun from the last."""
    counts = np.count_nonzero(~np.isnan(masked[:, varying]), axis=1)
    fullness = np.bincount(counts, minlength=len(whole.fullness))
    trial = whole._replace(source=open_data(masked).source, fullness=fullness)
    std = np.sqrt(np.mean((imputer.filled(rows) - imputer.mean) ** 2, axis=0))
    std[std == 0] = 1

    hidden = max(1, int(np.count_nonzero(np.isnan(masked) & ~np.isnan(rows))))

    def error() -> float:
        return float(np.nansum(((imputer.filled(masked) - rows) / std) ** 2)) / hidden

    best, least, rank, failures = (0, imputer), error(), 1, 0
    exact = whole.source.traits.layout.precision.tolerance**2
    while (
        least >= exact
        and failures < _PATIENCE
        and min(trial.freedom(rank), whole.freedom(rank)) > 0
    ):
        tolerance, failures = _TRIAL_TOLERANCE, failures + 1
        while True:
            imputer = trial.settle(imputer, rank, tolerance, _TRIAL_ROUNDS)[0]
            # Unless the error has settled too, the next rank would get the credit for its rounds.
            if (found := error()) > (10 * tolerance) ** 2 or found < exact:
                break
            tolerance = found**0.5 / 100
        if found < _WORTHWHILE * least:
            best, least, failures = (rank, imputer), found, 0
        rank += max(1, rank // 2)
    return best
