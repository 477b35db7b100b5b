"""Small batches, joined on their device so that each need not send its own sums to the host."""

from collections.abc import Callable

import numpy as np

from sphering.sources.base import Source
from sphering.sources.rows import ALL
from sphering.sources.tensors.rows import DeviceRows


def _is_small(part: DeviceRows) -> bool:
    return 8 * part.n_rows * part.layout.width <= part.device.block_bytes


class Pile:
    """Holds batches back from `use` until they fill a block."""

    def __init__(self, use: Callable[[Source], None]) -> None:
        self._use = use
        self._parts: list[DeviceRows] = []
        self._cells = 0

    def add(self, part: Source) -> None:
        """Pass `part` on to `use`, now or together with later ones."""
        # One with a bad cell goes alone, so that a refusal can name its batch.
        if not (isinstance(part, DeviceRows) and _is_small(part) and part.is_finite(ALL)):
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
        if 8 * self._cells >= part.device.block_bytes:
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
