"""Model files of every kind, with those of tiles and filters. The manual gives the format."""

import math
import os
from dataclasses import replace
from typing import Any

from sphering.core.block_moments import BlockMoments
from sphering.core.local_maps import BlockMap
from sphering.core.moments import Moments
from sphering.core.precision import Array
from sphering.core.window import Window
from sphering.files import model_file
from sphering.files.archive import Archive
from sphering.files.model_file import Header, size_in, whole_in
from sphering.model import Model, Settings
from sphering.model.local import BlockModel, ConvModel, LocalModel, SharedModel
from sphering.sources.windows import window_layout

_COLUMNS = ("centre", "remainder", "spread")
_MOMENTS = ("shift", "offset", "scatter")


def save(
    model: Model | LocalModel, path: str | os.PathLike[str], notes: dict[str, Any] | None = None
) -> None:
    """Write `model` to exactly `path`, with any JSON `notes`."""
    if isinstance(model, Model):
        return model_file.save(model, path, notes)
    if isinstance(model, BlockModel):
        header, arrays = _block_contents(model)
    else:
        assert isinstance(model, SharedModel | ConvModel)
        header, arrays = model_file.contents(model.piece)
        header["samples"] = {"shape": model.layout.shape, "names": model.layout.names}
        arrays |= {"kernel": model.kernel} if isinstance(model, ConvModel) else {}
    return model_file.write(header | {"window": model.window._asdict()}, arrays, path, notes)


def load(path: str | os.PathLike[str]) -> tuple[Model | LocalModel, dict[str, Any]]:
    """Return the model in a file and its notes, or refuse the file as `model_file.load` does."""
    return model_file.read(path, _any_model)


def _block_contents(model: BlockModel) -> tuple[Header, dict[str, Array]]:
    header, arrays = model_file.description(model.settings, model.layout, model.plan)
    header |= {"amplification": model.blocks.amplification, "count": None, "rows": None}
    arrays |= model.blocks.arrays() | {"variances": model.variances}
    if model.from_moments and (moments := model.moments) is not None:
        header |= {"count": moments.count, "rows": moments.rows}
        arrays |= {f"moments_{name}": getattr(moments, name) for name in _MOMENTS}
        arrays |= {f"moments_blocks{r}": stack for r, stack in enumerate(moments.blocks)}
    return header, arrays


def _any_model(header: Header, archive: Archive) -> Model | LocalModel:
    if "window" not in header:
        return model_file.model_in(header, archive)
    window = Window(**header["window"]).checked()
    if not window.shared:
        return _block_model(window, header, archive)
    piece = model_file.model_in(header, archive)
    layout, shape = piece.layout, tuple(map(whole_in, header["samples"]["shape"]))
    names = model_file.names_in(header["samples"]["names"], math.prod(shape))
    samples = layout._replace(shape=shape, names=names)
    window.check_fits(samples)
    if window.has_groups:
        window.groups(samples)
    _check_settings(piece.settings)
    complete = len(piece.spectrum.axes) == layout.width
    if not (samples.width and complete and window_layout(window, samples).shape == layout.shape):
        raise ValueError("its window does not match its arrays")
    common = piece.settings, window, samples, piece.plan, piece.moments, piece.from_moments, piece
    if not window.is_kernel:
        return SharedModel(*common)
    return ConvModel(*common, archive.array("kernel", (layout.shape[0], *layout.shape)))


def _block_model(window: Window, header: Header, archive: Archive) -> BlockModel:
    settings, layout, plan = model_file.described(header, archive)
    _check_settings(settings)
    partition, flat = window.partition(layout), (layout.width,)

    def stacks(name: str) -> tuple[Array, ...]:
        shapes = ((each.blocks, each.width, each.width) for each in partition.regions)
        return tuple(archive.array(f"{name}{r}", shape) for r, shape in enumerate(shapes))

    centre, remainder, spread = (archive.array(name, flat) for name in _COLUMNS)
    common = centre, remainder, spread, size_in(header["amplification"]), True
    map = BlockMap(*common, partition, stacks("whitening"), stacks("coloring"))
    model = BlockModel(
        settings, window, layout, plan, None, False, map, archive.array("variances", flat)
    )
    if header["count"] is None:
        return model
    shift, offset, squares = (archive.array(f"moments_{name}", flat) for name in _MOMENTS)
    diagonal = Moments(
        size_in(header["count"]), whole_in(header["rows"]), shift, offset, squares, layout
    )
    moments = BlockMoments.of(diagonal, partition, stacks("moments_blocks"))
    return replace(model, moments=moments, from_moments=True)


def _check_settings(settings: Settings) -> None:
    if not settings.method or settings.sample_axis or settings.missing != "error":
        raise ValueError("its settings are not those of tiles or a filter")
