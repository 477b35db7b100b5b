"""Fit a model: plan, solve, regularise, and keep what was asked for."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from sphering.core import progress
from sphering.core.spectrum import Spectrum
from sphering.core.units import TooFewRowsError
from sphering.model import planner
from sphering.model.choosing import RULES
from sphering.model.imputing import fit_imputer
from sphering.model.model import Model
from sphering.model.settings import Settings
from sphering.model.shrinkage import shrink
from sphering.solvers import covariance, direct, gram, lanczos, randomized
from sphering.solvers.request import Request, Solution, count_for
from sphering.sources import as_source
from sphering.sources.base import Source
from sphering.sources.checks import no_rows
from sphering.sources.gaps import mended
from sphering.sources.summary import Summary

_SOLVERS: dict[str, Callable[[Source, Request], Solution]] = {
    "covariance_eigh": covariance.solve,
    "gram": gram.solve,
    "randomized": randomized.solve,
    "full": direct.solve,
}


def fit(settings: Settings, data: Any, sample_weight: Any = None) -> Model:
    """Fit `data`, which is any input that the estimators take, or a `Source`."""
    settings.check()
    source = as_source(data, sample_weight, settings.sample_axis).counted()
    if source.n_rows == 0 and source.rereadable:
        raise no_rows(source.layout)
    request = settings.request(triangular=settings.is_triangular)
    request.check(source.n_rows, source.layout.width)
    imputer = None
    with progress.Work("Fitting"):
        if settings.missing == "impute":
            imputer, passes = fit_imputer(settings, source, _solve_exactly)
        if settings.missing != "error":
            source = mended(source, imputer)
        try:
            (found, _, moments), plan = _solve(source, request, settings.svd_solver)
        except TooFewRowsError as error:
            if settings.missing != "drop":
                raise
            raise TooFewRowsError(
                f"{error} With missing='drop', a row that lacks a cell counts for nothing. Leave "
                "out the columns that are mostly empty, or pass missing='impute'."
            ) from None
    if imputer is not None:
        plan = plan._replace(passes=plan.passes + passes)
    shrinkage = 0.0
    if isinstance(found, Spectrum):
        if settings.shrinkage:
            found, shrinkage = shrink(found, settings.shrinkage)
        found = found.leading(_count(settings, request, found))
    return Model(
        settings, found, plan, shrinkage, moments, isinstance(source, Summary), None, imputer
    )


def _solve_exactly(source: Source, request: Request) -> Solution:
    return _solve(source, request, "auto")[0]


def _solve(source: Source, request: Request, solver: str) -> tuple[Solution, planner.Plan]:
    """Take the quickest route. If that is Lanczos, whose time is a guess, keep one in reserve."""
    (seconds, plan), *reserve = planner.routes(source, request, solver)
    wasted = 0
    if plan.solver == "arpack":
        if reserve:
            # Giving up when the reserve would have finished never costs more than twice the best.
            wasted = max(2 * plan.passes, int(plan.passes * reserve[0].seconds / seconds))
        try:
            solution = lanczos.solve(source, request._replace(most_passes=wasted or None))
            return solution, plan._replace(passes=solution.passes)
        except lanczos.NotConvergedError:
            if not reserve:
                raise
            plan = reserve[0].plan._replace(reason="the variances are too close for Lanczos")
        except lanczos.OutOfReachError as error:
            wasted, plan = error.args[0], planner.direct_plan(source, request)
    solution = _SOLVERS[plan.solver](source, request)
    return solution, planner.Plan(plan.solver, plan.reason, wasted + solution.passes, plan.memory)


def _count(settings: Settings, request: Request, spectrum: Spectrum) -> int:
    """Return how many components to keep."""
    wanted, rows, width = settings.n_components, spectrum.units.rows, spectrum.axes.shape[1]
    if wanted is None:
        is_pca = settings.form.startswith("pca")
        return min(rows, width) if is_pca else request.size(rows, width)
    if isinstance(wanted, str):
        every = spectrum.all_variances
        assert every is not None  # A rule's request is for every component.
        return min(RULES[wanted](every, spectrum.units), len(spectrum.variances))
    if isinstance(wanted, int | Integral):
        request._replace(components=int(wanted)).check(rows, width)
        return int(wanted)
    return count_for(wanted, spectrum.variances[: max(1, spectrum.rank)], spectrum.total)
