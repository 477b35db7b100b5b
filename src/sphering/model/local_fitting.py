"""Fit a model of tiles or patches, at once or a batch at a time."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sphering.core import memory, progress
from sphering.core.block_moments import BlockMoments
from sphering.core.caching import cached_property
from sphering.core.filters import middle_filter
from sphering.core.layout import Layout
from sphering.core.maps import DenseMap
from sphering.core.moments import Moments
from sphering.core.precision import Array
from sphering.core.window import Window
from sphering.model.block_fitting import fit_blocks, matrix_bytes, require_room
from sphering.model.local import BlockModel, ConvModel, LocalModel, SharedModel
from sphering.model.model import Model
from sphering.model.planner import Plan
from sphering.model.running import keeping, kept_tally
from sphering.model.settings import Settings
from sphering.model.shrinkage import shrink
from sphering.solvers import covariance
from sphering.sources import as_source
from sphering.sources.base import Source
from sphering.sources.batches import Stream
from sphering.sources.blocks import block_moments
from sphering.sources.checks import no_rows
from sphering.sources.summary import Summary
from sphering.sources.tally import Tally
from sphering.sources.windows import windows

# The sums of each thread, the covariance, its axes, LAPACK's work space and both directions.
_COPIES = 8

# The shares of the variance that a filter may take as noise, to be tried in turn.
_NOISE_SHARES = (0, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1)


def fit(settings: Settings, window: Window, data: Any, sample_weight: Any = None) -> LocalModel:
    """Fit `data`, which is any input that the estimators take, or a `Source`."""
    window, source = _start(settings, window, data, sample_weight)
    samples = _first(window, source)
    with progress.Work("Fitting"):
        if window.shared:
            return _of_windows(settings, window, samples, windows(source, window, samples))
        if isinstance(source, Stream):
            moments = source.gather(_block_tally(window, samples))
        else:
            moments = block_moments(window.partition(samples), source)
        return _of_blocks(settings, window, moments, source if source.rereadable else None)


@dataclass(frozen=True, eq=False)
class LocalRunning:
    """The samples so far. They are decomposed only when the `model` is asked for."""

    settings: Settings
    window: Window
    layout: Layout
    tally: Tally
    batches: int

    @cached_property
    def model(self) -> LocalModel:
        """The fit of all the samples."""
        moments = self.tally.moments()
        if self.window.shared:
            return _of_windows(self.settings, self.window, self.layout, Summary(moments))
        return _of_blocks(self.settings, self.window, moments, None)


def add(
    before: LocalRunning | LocalModel | None,
    settings: Settings,
    window: Window,
    X: Any,
    sample_weight: Any,
) -> LocalRunning:
    """Return the running fit with the samples of X too. `before` stays as it was."""
    batches = before.batches if isinstance(before, LocalRunning) else int(before is not None)
    with keeping(batches):
        window, source = _start(settings, window, X, sample_weight)
        if before is not None and before.window != window:
            raise ValueError(
                f"{window.argument}, shared or channel_axis has changed since the last batch. Set "
                "it back, or start afresh with fit."
            )
        samples = _first(window, source) if before is None else before.layout
        window.shape_of(samples, source.layout)
        if window.shared:
            source = windows(source, window, samples)
            _require_square(window, source.layout.width)
        if isinstance(before, LocalRunning):
            tally = before.tally
        else:
            tally = Tally(source.layout) if window.shared else _block_tally(window, samples)
            if before is not None:
                kept = kept_tally(before.moments)
                tally = tally._replace(layout=kept.layout, settled=kept.settled)
        if source.n_rows != 0:
            tally = tally.add(source, window.owner)
        return LocalRunning(settings, window, samples, tally, batches + 1)


def _start(settings: Settings, window: Window, data: Any, weights: Any) -> tuple[Window, Source]:
    settings.check()
    return window.checked(), as_source(data, weights)


def _first(window: Window, source: Source) -> Layout:
    """Return the layout of the first samples of a fit, if the window suits them."""
    if source.n_rows == 0:
        raise no_rows(source.layout)
    if window.has_groups:
        window.groups(source.layout)
    window.check_fits(source.layout)
    if not window.shared:
        require_room(window.partition(source.layout))
    return source.layout


def _block_tally(window: Window, samples: Layout) -> Tally:
    """A merge touches every block's matrix, so as many bytes of small batches may wait for one."""
    partition = window.partition(samples)
    return Tally(samples, summarise=partial(block_moments, partition), room=matrix_bytes(partition))


def _of_blocks(
    settings: Settings, window: Window, moments: Moments, source: Source | None
) -> BlockModel:
    assert isinstance(moments, BlockMoments)
    map, variances, plan = fit_blocks(settings, moments, source)
    return BlockModel(
        settings, window, moments.layout, plan, moments, source is None, map, variances
    )


def _of_windows(settings: Settings, window: Window, samples: Layout, rows: Source) -> LocalModel:
    _require_square(window, rows.layout.width)
    piece = _of_rows(settings, rows, "patches" if window.is_kernel else "tiles")
    common = settings, window, samples, piece.plan, piece.moments, piece.from_moments, piece
    return ConvModel(*common, _kernel(piece)) if window.is_kernel else SharedModel(*common)


def _of_rows(settings: Settings, rows: Source, name: str) -> Model:
    """Fit tiles or patches as plain rows, with every axis however few the rows are."""
    width = rows.layout.width
    request = settings.request()._replace(complete=True, factored=False)
    solution = covariance.solve(rows, request)
    spectrum, passes, moments = solution.spectrum, solution.passes, solution.moments
    shrinkage = 0.0
    if settings.shrinkage:
        spectrum, shrinkage = shrink(spectrum, settings.shrinkage)
    reason = f"all {name} share one {width:,} × {width:,} covariance"
    plan = Plan("covariance_eigh", reason, passes, _COPIES * 8 * width**2)
    return Model(settings, spectrum, plan, shrinkage, moments, isinstance(rows, Summary))


def _kernel(patch: Model) -> Array:
    """Return the filter of these patches or, if they are too smooth for one, of grainier ones.

    Blurred pictures call for gains further apart than a small kernel can hold. They are taken to
    have some white noise in their own colours, which leaves a null channel null.
    """
    moments, shape = patch.moments, patch.layout.shape
    assert moments is not None
    cells = patch.layout.width // shape[0]
    noise = np.kron(moments.scatter[::cells, ::cells], np.eye(cells))
    for share in _NOISE_SHARES:
        if share:
            grainy = Summary(replace(moments, scatter=moments.scatter + share * noise))
            patch = _of_rows(patch.settings, grainy, "patches")
        assert isinstance(patch.map, DenseMap)
        kernel, whitens = middle_filter(patch.map.whitening, shape)
        if whitens:
            break
    return kernel


def _require_square(window: Window, width: int) -> None:
    job = f"Fitting windows of {width:,} cells"
    memory.require(_COPIES * 8 * width**2, job, f"Pass a smaller {window.argument}.")
