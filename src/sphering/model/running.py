"""A fit that rows are still being added to."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sphering.model.fitting import fit
from sphering.model.model import Model
from sphering.model.settings import Settings
from sphering.sources import as_source, require_square
from sphering.sources.checks import no_rows
from sphering.sources.tally import Tally


@dataclass(frozen=True, eq=False)
class Running:
    """The rows so far. They are decomposed only when the `model` is asked for."""

    settings: Settings
    tally: Tally
    batches: int

    @cached_property
    def model(self) -> Model:
        """The fit of all the rows."""
        return fit(self.settings, self.tally.moments())


def add(before: Running | Model | None, settings: Settings, X: Any, sample_weight: Any) -> Running:
    """Return the running fit with the rows of X too. `before` stays as it was."""
    settings.check()
    batches = before.batches if isinstance(before, Running) else int(before is not None)
    try:
        source = as_source(X, sample_weight, settings.sample_axis)
        settings.request().check(None, source.layout.width)
        if before is None:
            if source.n_rows == 0:
                raise no_rows(source.layout)
            require_square(source.layout.width)
        tally = Tally(source.layout) if before is None else _tally(before)
        owner = "Whitener" if settings.method else "PCA"
        return Running(settings, tally.add(source, owner), batches + 1)
    except ValueError as error:
        if before is None:
            raise
        raise ValueError(f"{error}\nThat is batch {batches}; the fit so far is kept.") from None


def _tally(before: Running | Model) -> Tally:
    if isinstance(before, Running):
        return before.tally
    if before.moments is None:
        raise ValueError(
            "This model does not hold the moments of its rows, so partial_fit cannot add to it. "
            "Start from a new estimator, and pass those rows to partial_fit too."
        )
    return Tally(before.layout, before.moments)
