"""Apply a map to rows on their device. The host waits only once, to see that all is finite."""

import math
from collections.abc import Iterator
from typing import Any

import array_api_compat as compat
import numpy as np

from sphering.core.maps import DenseMap, Map
from sphering.core.operations import Operation, Transform, to_integers
from sphering.core.tensor_maps import for_tensors
from sphering.runtime import progress, threads
from sphering.sources.backend import Device
from sphering.sources.checks import check_out
from sphering.sources.dense.applying import run
from sphering.sources.device.cells import TensorCells


def apply(cells: TensorCells, operation: Operation, out: Any, first_row: int) -> Any:
    """Return the results of a portable operation; in `out`, if that is given."""
    device, xp, shape = cells.device, cells.device.xp, (cells.n_rows, *operation.shape)
    if out is not None:
        check_out(out, shape)
    with device.exact(), np.errstate(all="ignore"):
        if out is None and (scores := _in_one_product(cells, operation)) is not None:
            return scores if len(shape) == 2 else xp.reshape(scores, shape)
        widest = max(cells.traits.layout.width, operation.width)
        places = threads.spans(cells.n_rows, max(1, device.block_bytes // (8 * widest)))
        with progress.Work("Writing"):
            results = _results(cells, operation, places, first_row)
            if out is None and (len(places) == 1 or not compat.is_writeable_array(cells.tensor)):
                return xp.reshape(device.joined(list(results)), shape)
            if out is None:
                out = xp.empty(shape, dtype=getattr(xp, operation.dtype.name), device=device.place)
            elif _overlaps_other_rows(cells, out):
                results = iter(list(results))  # No row is overwritten before all have been read.
            for result, place in zip(results, places, strict=True):
                result = xp.reshape(result, (result.shape[0], *out.shape[1:]))
                out[place, ...] = result if device.owns(out) else device.get(result)
            return out


def _overlaps_other_rows(cells: TensorCells, out: Any) -> bool:
    device, tensor = cells.device, cells.tensor
    return (
        device.owns(out) and not device.same_rows(out, tensor) and device.may_overlap(out, tensor)
    )


def _moved(operation: Operation, device: Device) -> Map:
    """Return the device's copy of the map. It lives for as long as the map does on the host."""
    map = operation.whole_map if device.rounds_products() else operation.map
    return map.cached(device, lambda: for_tensors(map, device.xp).converted(device.put))


def _in_one_product(cells: TensorCells, operation: Operation) -> Any:
    """Return the scores if the rows need no centring or conversion, and none is infinite."""
    device, map = cells.device, _moved(operation, cells.device)
    if not (isinstance(operation, Transform) and isinstance(map, DenseMap)) or map.bias is None:
        return None
    if not (cells.is_ready(operation.dtype) and cells.tensor.dtype == map.bias.dtype):
        return None
    scores = device.affine(cells.tensor, map.whitening, map.bias)
    return scores if math.isfinite(device.xp.sum(scores)) else None


def _results(
    cells: TensorCells, operation: Operation, places: list[slice], first_row: int
) -> Iterator[Any]:
    """Yield each block's results, and check them all after the last."""
    device, xp, dtype = cells.device, cells.device.xp, operation.dtype
    moved, sums = operation.on(_moved(operation, device), xp), []
    with progress.one_pass(len(places)) as advance:
        for place in places:
            result = moved.compute(cells.matching(moved.map.mean, cells.select(place)), None)
            result = device.cast(result, dtype) if dtype.kind == "f" else result
            sums.append(xp.sum(result, dtype=xp.float32 if dtype.itemsize <= 4 else None))
            yield result if dtype.kind == "f" else to_integers(result, dtype, xp)
            advance(1)
    for index in np.flatnonzero(~np.isfinite(device.get(xp.stack(sums)))):
        rows = places[index]  # The host does them again, and names any cell that is to blame.
        run(operation, cells.read(rows), None, cells.traits.layout, first_row + rows.start)
