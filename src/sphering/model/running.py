"""A fit that rows are still being added to."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sphering.core.caching import cached_property
from sphering.core.layout import Layout
from sphering.core.moments import Moments
from sphering.model.fitting import fit
from sphering.model.model import Model
from sphering.model.settings import Settings
from sphering.sources import as_source, require_square
from sphering.sources.checks import no_rows
from sphering.sources.gaps import mended
from sphering.sources.tally import Tally


@dataclass(frozen=True, eq=False)
class Running:
    """The rows so far. They are decomposed only when the `model` is asked for."""

    settings: Settings
    tally: Tally
    batches: int

    @property
    def layout(self) -> Layout:
        """The columns so far."""
        return self.tally.layout

    @cached_property
    def model(self) -> Model:
        """The fit of all the rows."""
        return fit(self.settings, self.tally.moments())


def add(before: Running | Model | None, settings: Settings, X: Any, sample_weight: Any) -> Running:
    """Return the running fit with the rows of X too. `before` stays as it was."""
    settings.check()
    can_run(settings.missing)
    batches = before.batches if isinstance(before, Running) else int(before is not None)
    with keeping(batches):
        source = as_source(X, sample_weight, settings.sample_axis)
        settings.request().check(None, source.layout.width)
        if settings.missing == "drop":
            source = mended(source, None)
        if before is None:
            if source.n_rows == 0:
                raise no_rows(source.layout)
            require_square(source.layout.width)
        tally = Tally(source.layout) if before is None else _tally(before)
        owner = "Whitener" if settings.method else "PCA"
        return Running(settings, tally.add(source, owner), batches + 1)


@contextmanager
def keeping(batches: int) -> Iterator[None]:
    """Add to a refusal that the fit of the `batches` before it is kept, if there are any."""
    try:
        yield
    except ValueError as error:
        if not batches:
            raise
        raise ValueError(f"{error}\nThat is batch {batches}; the fit so far is kept.") from None


def can_run(missing: Any) -> bool:
    """Return True, or say why a fit with this `missing` cannot go a batch at a time."""
    if missing == "impute":
        raise ValueError(
            "missing='impute' reads the rows many times, and partial_fit sees each batch once. "
            "Call fit(Batches(function)), or pass missing='drop'."
        )
    return True


def _tally(before: Running | Model) -> Tally:
    return before.tally if isinstance(before, Running) else kept_tally(before.moments)


def kept_tally(moments: Moments | None) -> Tally:
    """Return a tally that goes on from a model's moments, if it kept them."""
    if moments is None:
        raise ValueError(
            "This model does not hold the moments of its rows, so partial_fit cannot add to it. "
            "Start from a new estimator, and pass those rows to partial_fit too."
        )
    return Tally(moments.layout, moments)
