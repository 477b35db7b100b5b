"""Wide data on a GPU, read there a block of columns at a time."""

from collections.abc import Iterator
from typing import Any

from sphering.core import progress
from sphering.core.precision import Array, DType
from sphering.sources.columns import Columns
from sphering.sources.rows import ALL
from sphering.sources.tensors.kernels import Squares, fetched, whole_runs
from sphering.sources.tensors.rows import DeviceRows


class DeviceColumns(Columns):
    """`Columns` whose three products run on the device, in float64."""

    source: DeviceRows

    def _raw_gram(self, dtype: DType) -> Array:
        device, rows = self.source.device, self.units.rows
        squares = Squares(device, rows)
        with device.exact():
            for block in self._blocks():
                squares.add(block.T)
            return fetched(device, squares.strips())

    def _raw_combine(self, inflated: Array, out: Array) -> None:
        device = self.source.device
        with device.exact():
            left = device.put(inflated)
            device.fetch(device.xp.concat([left @ each for each in self._blocks()], axis=1), out)

    def _raw_products(self, inflated: Array) -> Array:
        device = self.source.device
        with device.exact():
            left, total = device.put(inflated), 0.0
            for block in self._blocks():
                mixed = left @ block
                total += device.xp.concat([mixed @ block.T, mixed @ mixed.T], axis=1)
            return device.get(total)

    def _blocks(self) -> Iterator[Any]:
        """Yield the columns before the reflection and the divisor."""
        source, device = self.source, self.source.device
        centre, factors = device.put(self.units.centre), device.put(self._factors)
        kept = None if isinstance(self._kept, slice) else device.put(self._kept)
        roots = None if self._roots is None else device.put(self._roots)
        most = max(1, device.block_bytes // (8 * source.n_rows))
        places = whole_runs(source.layout.width, most)
        with progress.one_pass(len(places)) as advance:
            for place in places:
                block = source.fit_for(centre, source.cells(ALL, place)) - centre[place]
                block = block if kept is None else device.xp.take(block, kept, axis=0)
                block *= factors[place]
                yield block if roots is None else block * roots
                advance(1)
