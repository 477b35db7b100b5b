"""The section of a report that shows samples as the pictures that they are."""

from typing import Any

import numpy as np

from sphering.diagnostics import pictures as seen
from sphering.diagnostics.pictures import Trip
from sphering.diagnostics.summary import figure
from sphering.model import Model
from sphering.model.local import BlockModel, ConvModel, LocalModel, SharedModel
from sphering.plot import images
from sphering.reporting.findings import signed
from sphering.reporting.page import Section, picture
from sphering.reporting.study import counted

_SHOWN, _COMPONENTS = 5, 16

_SAMPLES: dict[type, str] = {Model: "pictures", SharedModel: "tiles", ConvModel: "patches"}


def section(model: Model | LocalModel, X: Any) -> Section | None:
    """Show the first pictures there and back, and the components and filters that do it."""
    if not seen.has_pictures(model):
        return None
    trips, is_whole = seen.trips(model, X, _SHOWN), isinstance(model, Model)
    caption = f"The first {counted(len(trips), 'picture')}, there and back."
    caption += " In the scores, middle grey is zero." * (trips[0].whitened is not None)
    grids = [(images.trip_grid(trips), caption)]
    if isinstance(model, Model) and model.spectrum.rank:
        axis, first = seen.channel_axis(model), trips[0].original
        first = first[..., 0] if axis is None else np.moveaxis(first, -1, axis)
        caption = "The first picture, as its first k components keep it."
        grids += [(images.reconstruction_grid(model, first, None), caption)]
    if not isinstance(model, BlockModel) and len(seen.components(model, 1)[0]):
        of = _SAMPLES[type(model)]
        caption = f"The leading components of the {of}, with their shares of the variance."
        grids += [(images.component_grid(model, _COMPONENTS), caption)]
    if not model.settings.form.startswith("pca"):
        caption = "The weights that make the middle pixel's scores, by their square roots."
        caption += " Only its surroundings are shown." * is_whole
        grids += [(images.filter_grid(model), caption)]
    parts = [picture(grid.draw, caption, grid.size) for grid, caption in grids]
    return Section("Pictures", _findings(trips), parts)


def facts(model: LocalModel) -> tuple[str, list[str]]:
    """Name the kind of fit, and give its settings in a few words each."""
    window, shape = model.window, model.layout.shape
    size = " × ".join(map(str, window.extent(shape)))
    if window.is_kernel:
        return "Whitening by a filter", [f"patches of {size}", "pictures of any size"]
    maps = "one map for all" if window.shared else "a map for each"
    return "Whitening by tiles", [f"method {model.settings.method}", f"tiles of {size}", maps]


def _findings(trips: list[Trip]) -> list[str]:
    these = f"the first {counted(len(trips), 'picture')}" if trips[1:] else "the first picture"
    error = max(np.abs(trip.restored.astype(float) - trip.original).max() for trip in trips)
    found = [f"On the way back, no pixel of {these} changes"]
    found[0] += f" by more than {figure(error, 2)}." if error else "."
    if scores := [trip.whitened for trip in trips if trip.whitened is not None]:
        before = signed(seen.neighbour_correlation([trip.original for trip in trips]))
        after = signed(seen.neighbour_correlation(scores))
        found += [f"Neighbouring pixels correlate by {before} before whitening, and {after} after."]
    return found
