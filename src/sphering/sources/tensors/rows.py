"""Tensors on a GPU: the passes run there, and only their small results come to the host."""

from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import array_api_compat as compat
import numpy as np

from sphering.core import progress, threads
from sphering.core.maps import Map
from sphering.core.moments import Moments
from sphering.core.operations import Operation, to_integers
from sphering.core.precision import DOUBLE, SINGLE, Array, DType
from sphering.core.tensor_maps import for_tensors
from sphering.core.units import Units
from sphering.sources.base import Source, Triangle
from sphering.sources.checks import check_finite, check_out, is_tensor
from sphering.sources.kernels import FAINT
from sphering.sources.rows import ALL, SLAB_BYTES
from sphering.sources.tensors import kernels
from sphering.sources.tensors.devices import Device
from sphering.sources.tensors.hosted import TensorRows, deliverable
from sphering.sources.tensors.kernels import RUN, Shifted, whole_runs

# A GPU takes some 100 µs to read this much, which hides the time it takes to start a kernel.
BLOCK_BYTES = 2**27

# A map is copied to each device once, and lives there for as long as it does on the host.
_copies: WeakKeyDictionary[Map, dict[Device, Map]] = WeakKeyDictionary()


class DeviceRows(TensorRows):
    """A tensor on a device that has float64. It takes `Rows`' decisions, and does the sums."""

    read_cost = 0.0

    def __init__(self, tensor: Any, device: Device) -> None:
        super().__init__(tensor, device)
        self.slab = None  # Rows from all over cost no more to read than the first few.

    def slabs(self, size: int) -> list[slice]:
        return threads.spans(self.n_rows, max(size, self._rows_in(SLAB_BYTES, 8)))

    def refuse_bad_cell(self, *, gaps: bool = False) -> None:
        for place in threads.spans(self.n_rows, self._rows_in(BLOCK_BYTES, 8)):
            if not self.is_finite(place):
                check_finite(self.read(place), self.layout, self.first_row + place.start, gaps=gaps)

    def is_finite(self, rows: slice) -> bool:
        """Tell whether every cell of these rows is finite, without fetching them."""
        xp = self.device.xp
        with self.device.exact():
            return self.layout.dtype.kind != "f" or bool(xp.all(xp.isfinite(self.cells(rows))))

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        return super().moments(precise=precise or self.device.rounds_products(), diagonal=diagonal)

    def product(self, units: Units, axes: Array, *, precise: bool, back: bool = True) -> Array:
        precise = precise or self.device.rounds_products()
        return super().product(units, axes, precise=precise, back=back)

    def triangle(self, units: Units) -> Triangle:
        with self.device.exact():
            blocks = self._shifted(units.centre, DOUBLE)
            return Triangle(kernels.triangle(self.device, blocks, units.remainder))

    def apply(self, operation: Operation, out: Any = None) -> Any:
        if not (operation.portable and operation.map.n_outputs and self.n_rows):
            return super().apply(operation, out)
        device, xp, shape = self.device, self.device.xp, (self.n_rows, *operation.shape)
        operation = deliverable(operation, device, out)
        if out is not None:
            check_out(out, shape)
        widest = max(self.layout.width, operation.width)
        places = threads.spans(self.n_rows, max(1, BLOCK_BYTES // (8 * widest)))
        with device.exact(), np.errstate(all="ignore"), progress.Work("Writing"):
            results = self._results(operation, places)
            if out is None and (len(places) == 1 or not compat.is_writeable_array(self.tensor)):
                return xp.reshape(device.joined(list(results)), shape)
            if out is None:
                out = xp.empty(shape, dtype=getattr(xp, operation.dtype.name), device=device.place)
            elif is_tensor(out) and device.same_rows(out, self.tensor):
                self.refuse_bad_cell()  # Found at the end, it would leave X overwritten.
            elif is_tensor(out) and device.may_overlap(out, self.tensor):
                results = iter(list(results))  # No row is overwritten before all have been read.
            for result, place in zip(results, places, strict=True):
                result = xp.reshape(result, (result.shape[0], *out.shape[1:]))
                out[place, ...] = result if is_tensor(out) else device.get(result)
        return out

    def _results(self, operation: Operation, places: list[slice]) -> Iterator[Any]:
        """Yield each block's results. Only after the last does the host wait to check them."""
        device, xp, dtype = self.device, self.device.xp, operation.dtype
        map = operation.whole_map if device.rounds_products() else operation.map
        copies = _copies.setdefault(map, {})
        if device not in copies:
            copies[device] = for_tensors(map, xp).converted(device.put)
        moved, sums = operation.on(copies[device], xp), []
        with progress.one_pass(len(places)) as advance:
            for place in places:
                result = moved.compute(device.cast(self.cells(place), map.centre.dtype), None)
                result = device.cast(result, dtype) if dtype.kind == "f" else result
                sums.append(xp.sum(result, dtype=xp.float32 if dtype.itemsize <= 4 else None))
                yield result if dtype.kind == "f" else to_integers(result, dtype, xp)
                advance(1)
        # A sum that is not finite marks a block to do again on the host, which names the cell.
        for index in np.flatnonzero(~np.isfinite(device.get(xp.stack(sums)))):
            self._run(operation, self.read(places[index]), None, places[index].start)

    def _sums(self, shift: Array, diagonal: bool, exact: bool = False) -> tuple[Array, Array]:
        device, width = self.device, len(shift)
        dtype = DOUBLE if device.rounds_products() else shift.dtype
        with device.exact():
            total = kernels.sums(device, self._shifted(shift, dtype), width, diagonal)
            squares = total[0] if diagonal else total[:-1].reshape(-1)[:: width + 1]
            faint = np.flatnonzero(squares < FAINT * self.n_rows / RUN)
            if len(faint) and dtype == SINGLE and not exact:
                # The solver judges from these columns' true spreads whether their products matter.
                blocks = self._shifted(shift, DOUBLE, faint)
                squares[faint] = kernels.sums(device, blocks, len(faint), True)[0]
        return total[0] if diagonal else total[:-1], total[-1]

    def _product(self, shift: Array | None, remainder: Array, axes: Array, back: bool) -> Array:
        with self.device.exact():
            blocks = self._shifted(shift, axes.dtype)
            return kernels.product(self.device, blocks, remainder, axes, back)

    def _shifted(
        self, shift: Array | None, dtype: DType, columns: Array | None = None
    ) -> Iterator[Shifted]:
        """Yield √w (x − shift) and √w for each block, in `dtype`; for some `columns`, or all."""
        device, chosen = self.device, ALL if columns is None else columns
        centre = None if shift is None else device.put(shift[chosen].astype(dtype))
        picks = None if columns is None else device.put(columns)
        weights = self.weights
        roots = None if weights is None else device.put(np.sqrt(weights).astype(dtype)[:, None])
        places = whole_runs(self.n_rows, self._rows_in(BLOCK_BYTES, dtype.itemsize))
        with progress.one_pass(len(places)) as advance:
            for place in places:
                rows = self.cells(place)
                rows = rows if picks is None else device.xp.take(rows, picks, axis=1)
                rows = device.cast(rows, dtype)
                rows = rows if centre is None else rows - centre
                yield (rows, None) if roots is None else (rows * roots[place, :], roots[place, :])
                advance(1)


class Pile:
    """Joins small batches on their device, so that each need not send its own sums to the host."""

    def __init__(self, use: Callable[[Source], None]) -> None:
        self._use = use
        self._parts: list[DeviceRows] = []
        self._cells = 0

    def add(self, part: Source) -> None:
        """Pass `part` on to `use`, now or together with later ones."""
        is_small = 8 * (part.n_rows or 0) * part.layout.width <= BLOCK_BYTES
        # One with a bad cell goes alone, so that a refusal can name its batch.
        if not (isinstance(part, DeviceRows) and is_small and part.is_finite(ALL)):
            self.flush()
            self._use(part)
            return
        if any(
            each.device is not part.device or each.layout != part.layout for each in self._parts[:1]
        ):
            self.flush()
        with part.device.exact():
            # A loader may fill the same memory with its next batch.
            part.tensor = part.device.xp.asarray(part.cells(ALL), copy=True)
        self._parts.append(part)
        self._cells += part.n_rows * part.layout.width
        if self._cells * part.layout.dtype.itemsize >= BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        """Pass on the batches that are waiting."""
        parts, self._parts, self._cells = self._parts, [], 0
        if not parts:
            return
        device = parts[0].device
        joined = DeviceRows(device.joined([part.tensor for part in parts]), device)
        joined.layout = parts[0].layout
        if weights := [part.weights for part in parts if part.weights is not None]:
            joined.weights = np.concatenate(weights)
        self._use(joined)
