"""Tensors on a GPU: the passes run there, and only their small results come to the host."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sphering.core import progress, threads
from sphering.core.moments import Moments
from sphering.core.operations import Operation
from sphering.core.precision import DOUBLE, SINGLE, Array, DType
from sphering.core.units import Units
from sphering.sources.base import Triangle
from sphering.sources.checks import check_finite, is_tensor, type_name
from sphering.sources.kernels import FAINT
from sphering.sources.overlap import OTHER_ROWS
from sphering.sources.rows import ALL, SLAB_BYTES
from sphering.sources.tensors import applying, kernels
from sphering.sources.tensors.device import Device
from sphering.sources.tensors.devices import device_of
from sphering.sources.tensors.hosted import TensorRows
from sphering.sources.tensors.kernels import RUN, Shifted, whole_runs

# Blocks that are only views take no room, and can be this many times as large.
_VIEW_FACTOR = 4


class DeviceRows(TensorRows):
    """A tensor on a device that has float64. It takes `Rows`' decisions, and does the sums."""

    read_cost = 0.0

    def __init__(self, tensor: Any, device: Device) -> None:
        super().__init__(tensor, device)
        self.slab = None  # Rows from all over cost no more to read than the first few.

    def slabs(self, size: int) -> list[slice]:
        return threads.spans(self.n_rows, max(size, self._rows_in(SLAB_BYTES, 8)))

    def refuse_bad_cell(self, *, gaps: bool = False) -> None:
        for place in threads.spans(self.n_rows, self._rows_in(self.device.block_bytes, 8)):
            if not self.is_finite(place):
                check_finite(self.read(place), self.layout, self.first_row + place.start, gaps=gaps)

    def is_finite(self, rows: slice) -> bool:
        """Tell whether every cell of these rows is finite, without fetching them."""
        xp = self.device.xp
        with self.device.exact():
            return self.layout.dtype.kind != "f" or bool(xp.all(xp.isfinite(self.cells(rows))))

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        precise |= self.layout.dtype != DOUBLE and self._sums_in_double(diagonal)
        return super().moments(precise=precise, diagonal=diagonal)

    def product(self, units: Units, axes: Array, *, precise: bool, back: bool = True) -> Array:
        precise = precise or self.device.rounds_products()
        return super().product(units, axes, precise=precise, back=back)

    def triangle(self, units: Units) -> Triangle:
        with self.device.exact():
            blocks = self._shifted(units.centre, DOUBLE)
            return Triangle(kernels.triangle(self.device, blocks, units.remainder))

    def apply(self, operation: Operation, out: Any = None) -> Any:
        if operation.portable and operation.map.n_outputs and self.n_rows:
            return applying.apply(self, operation, out)
        return super().apply(operation, out)

    def is_overwritten_by(self, out: Any, first_row: int = 0) -> bool:
        device = self.device
        is_here = is_tensor(out) and device_of(out) is device
        if not (is_here and device.has_addresses and device.may_overlap(out, self.tensor)):
            return False
        if not device.same_rows(out[first_row:], self.tensor):
            raise ValueError(OTHER_ROWS)
        return True

    def explain(self, operation: Operation, rows: slice) -> None:
        """Do these rows again on the host, which raises an error that names any cell to blame."""
        self._run(operation, self.read(rows), None, rows.start)

    def is_ready(self, dtype: DType) -> bool:
        """Tell whether products in this type can read the rows where they are."""
        is_table = self.tensor.ndim == 2 and self.device.flattens_freely(self.tensor)
        return is_table and type_name(self.tensor.dtype) == dtype.type.__name__

    def fit_for(self, floats: Any, cells: Any) -> Any:
        """Return `cells` in the type of `floats`, or in one that arithmetic with them widens."""
        if self.layout.dtype == SINGLE:
            return cells
        return self.device.xp.astype(cells, floats.dtype, copy=False)

    def _sums_in_double(self, diagonal: bool) -> bool:
        """Tell whether float32 products would be too coarse, or no quicker."""
        return not diagonal and (self.device.has_fast_double or self.device.rounds_products())

    def _sums(self, shift: Array, diagonal: bool, exact: bool = False) -> tuple[Array, Array]:
        device, width = self.device, len(shift)
        dtype = DOUBLE if self._sums_in_double(diagonal) else shift.dtype
        with device.exact():
            blocks = self._shifted(shift, dtype, lean=not diagonal)
            total = kernels.sums(device, blocks, width, diagonal)
            squares = total[0] if diagonal else total[:-1].reshape(-1)[:: width + 1]
            faint = np.flatnonzero(squares < FAINT * self.n_rows / RUN)
            if len(faint) and dtype == SINGLE and not exact:
                # The solver judges from these columns' true spreads whether their products matter.
                blocks = self._shifted(shift, DOUBLE, faint)
                squares[faint] = kernels.sums(device, blocks, len(faint), True)[0]
        return total[0] if diagonal else total[:-1], total[-1]

    def _product(self, shift: Array | None, remainder: Array, axes: Array, back: bool) -> Array:
        with self.device.exact():
            is_thin = 2 * _VIEW_FACTOR * len(axes) <= axes.shape[1]
            blocks = self._shifted(shift, axes.dtype, lean=is_thin)
            return kernels.product(self.device, blocks, remainder, axes, back)

    def _shifted(
        self, shift: Array | None, dtype: DType, columns: Array | None = None, lean: bool = False
    ) -> Iterator[Shifted]:
        """Yield √w (x − shift) and √w for each block, in `dtype`; for some `columns`, or all.

        `lean` tells that what the caller makes of a block is much smaller than the block.
        """
        device, chosen = self.device, ALL if columns is None else columns
        centre = None
        if shift is not None and shift.any():
            centre = device.put(shift[chosen].astype(dtype))
        picks = None if columns is None else device.put(columns)
        weights = self.weights
        roots = None if weights is None else device.put(np.sqrt(weights).astype(dtype)[:, None])
        are_views = centre is None and weights is None and self.is_ready(dtype)
        size = self.device.block_bytes * (_VIEW_FACTOR if lean and are_views else 1)
        places = whole_runs(self.n_rows, self._rows_in(size, dtype.itemsize))
        with progress.one_pass(len(places)) as advance:
            for place in places:
                rows = self.cells(place)
                rows = rows if picks is None else device.xp.take(rows, picks, axis=1)
                if centre is None:
                    rows = device.cast(rows, dtype)
                else:
                    rows = self.fit_for(centre, rows) - centre
                yield (rows, None) if roots is None else (rows * roots[place, :], roots[place, :])
                advance(1)
