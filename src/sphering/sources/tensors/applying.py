"""Apply a map to rows on their device. The host waits only once, to see that all is finite."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import array_api_compat as compat
import numpy as np

from sphering.core import progress, threads
from sphering.core.maps import DenseMap, Map
from sphering.core.operations import Operation, Transform, to_integers
from sphering.core.tensor_maps import for_tensors
from sphering.sources.checks import check_out, is_tensor
from sphering.sources.tensors.device import Device
from sphering.sources.tensors.hosted import deliverable

if TYPE_CHECKING:
    from sphering.sources.tensors.rows import DeviceRows

# A map is copied to each device once, and lives there for as long as it does on the host.
_copies: WeakKeyDictionary[Map, dict[Device, Map]] = WeakKeyDictionary()


def apply(rows: "DeviceRows", operation: Operation, out: Any) -> Any:
    """Return the results of a portable operation; in `out`, if that is given."""
    device, xp, shape = rows.device, rows.device.xp, (rows.n_rows, *operation.shape)
    operation = deliverable(operation, device, out)
    if out is not None:
        check_out(out, shape)
    with device.exact(), np.errstate(all="ignore"):
        if out is None and (scores := _in_one_product(rows, operation)) is not None:
            return scores if len(shape) == 2 else xp.reshape(scores, shape)
        widest = max(rows.layout.width, operation.width)
        places = threads.spans(rows.n_rows, max(1, device.block_bytes // (8 * widest)))
        with progress.Work("Writing"):
            return _gathered(rows, operation, places, out)


def _moved(operation: Operation, device: Device) -> Map:
    """Return the device's copy of the map to compute with."""
    map = operation.whole_map if device.rounds_products() else operation.map
    copies = _copies.setdefault(map, {})
    if device not in copies:
        copies[device] = for_tensors(map, device.xp).converted(device.put)
    return copies[device]


def _in_one_product(rows: "DeviceRows", operation: Operation) -> Any:
    """Return the scores if the rows need no centring or conversion, and none is infinite."""
    device, map = rows.device, _moved(operation, rows.device)
    if not (isinstance(operation, Transform) and isinstance(map, DenseMap)) or map.bias is None:
        return None
    if not (rows.is_ready(operation.dtype) and rows.tensor.dtype == map.bias.dtype):
        return None
    scores = device.affine(rows.tensor, map.whitening, map.bias)
    return scores if math.isfinite(device.xp.sum(scores)) else None


def _gathered(rows: "DeviceRows", operation: Operation, places: list[slice], out: Any) -> Any:
    """Return the blocks' results as one."""
    device, xp, shape = rows.device, rows.device.xp, (rows.n_rows, *operation.shape)
    results = _results(rows, operation, places)
    if out is None and (len(places) == 1 or not compat.is_writeable_array(rows.tensor)):
        return xp.reshape(device.joined(list(results)), shape)
    if out is None:
        out = xp.empty(shape, dtype=getattr(xp, operation.dtype.name), device=device.place)
    elif is_tensor(out) and device.same_rows(out, rows.tensor):
        rows.refuse_bad_cell()  # Found at the end, it would leave X overwritten.
    elif is_tensor(out) and device.may_overlap(out, rows.tensor):
        results = iter(list(results))  # No row is overwritten before all have been read.
    for result, place in zip(results, places, strict=True):
        result = xp.reshape(result, (result.shape[0], *out.shape[1:]))
        out[place, ...] = result if is_tensor(out) else device.get(result)
    return out


def _results(rows: "DeviceRows", operation: Operation, places: list[slice]) -> Iterator[Any]:
    """Yield each block's results, and check them all after the last."""
    device, xp, dtype = rows.device, rows.device.xp, operation.dtype
    moved, sums = operation.on(_moved(operation, device), xp), []
    with progress.one_pass(len(places)) as advance:
        for place in places:
            result = moved.compute(rows.fit_for(moved.map.centre, rows.cells(place)), None)
            result = device.cast(result, dtype) if dtype.kind == "f" else result
            sums.append(xp.sum(result, dtype=xp.float32 if dtype.itemsize <= 4 else None))
            yield result if dtype.kind == "f" else to_integers(result, dtype, xp)
            advance(1)
    for index in np.flatnonzero(~np.isfinite(device.get(xp.stack(sums)))):
        rows.explain(operation, places[index])
