"""A tensor as a table of cells."""

from typing import Any, Self

import numpy as np

from sphering.core.layout import Layout
from sphering.core.precision import SINGLE, Array, DType
from sphering.runtime import threads, tuning
from sphering.runtime.records import record
from sphering.sources.backend import Device
from sphering.sources.dense.cells import Cells, rows_in
from sphering.sources.overlap import OTHER_ROWS
from sphering.sources.protocol import ALL, Traits


@record
class TensorCells(Cells):
    """`read` brings cells to the host, and widens them if NumPy lacks their type."""

    tensor: Any
    device: Device

    @classmethod
    def of(cls, tensor: Any, device: Device, layout: Layout, *, computes: bool) -> Self:
        """View a tensor. Unless its device `computes`, the host fetches it slab by slab."""
        count, limits = tensor.shape[0], tuning.current
        if tensor.ndim > 2 and device.flattens_freely(tensor):
            tensor = device.xp.reshape(tensor, (count, layout.width))
        traits = Traits(
            layout=layout,
            n_rows=count,
            slab_rows=None
            if computes
            else rows_in(limits.slab_bytes, layout.width, layout.dtype.itemsize),
            cell_seconds=0 if computes else limits.converted_cell / 2,
            device=device if computes else None,
        )
        return cls(traits=traits, tensor=tensor, device=device)

    def select(self, rows: slice, columns: slice = ALL) -> Any:
        """Return these cells as a two-dimensional tensor, in the layout's type."""
        device, layout = self.device, self.traits.layout
        rows = slice(*rows.indices(self.n_rows))
        if self.tensor.ndim == 2:
            part = self.tensor[rows, columns]
        elif columns == ALL:
            part = self.tensor[rows, ...]
            part = device.xp.reshape(part, (part.shape[0], layout.width))
        else:
            places = np.unravel_index(np.arange(*columns.indices(layout.width)), layout.shape)
            part = self.tensor[(rows, *map(device.put, places))]
        return device.cast(part, layout.dtype)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        with self.device.exact():
            return self.device.get(self.select(rows, columns))

    def slabs(self, size: int) -> list[slice]:
        least = rows_in(tuning.current.slab_bytes, self.traits.layout.width)
        return threads.spans(self.n_rows, self.traits.slab_rows or max(size, least))

    def is_overwritten_by(self, out: Any, first_row: int = 0) -> bool:
        device = self.device
        if not (device.has_addresses and device.owns(out) and device.may_overlap(out, self.tensor)):
            return False
        if not device.same_rows(out[first_row:], self.tensor):
            raise ValueError(OTHER_ROWS)
        return True

    def is_finite(self, rows: slice) -> bool:
        """Tell whether every cell of these rows is finite, without fetching them."""
        xp, is_float = self.device.xp, self.traits.layout.dtype.kind == "f"
        with self.device.exact():
            return not is_float or bool(xp.all(xp.isfinite(self.select(rows))))

    def is_ready(self, dtype: DType) -> bool:
        """Tell whether products in this type can read the rows where they are."""
        is_table = self.tensor.ndim == 2 and self.device.flattens_freely(self.tensor)
        return is_table and self.tensor.dtype == getattr(self.device.xp, dtype.name)

    def matching(self, floats: Any, cells: Any) -> Any:
        """Return `cells` in the type of `floats`, or in one that arithmetic with them widens."""
        if self.traits.layout.dtype == SINGLE:
            return cells
        return self.device.xp.astype(cells, floats.dtype, copy=False)
