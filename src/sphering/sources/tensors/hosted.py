"""Tensors that NumPy does the work for. Results go back to the tensor's library and device."""

import copy
from collections.abc import Callable
from typing import Any

import array_api_compat as compat
import numpy as np

from sphering.core.operations import Operation
from sphering.core.precision import DOUBLE, SINGLE, Array
from sphering.sources.arrays import ArrayRows
from sphering.sources.checks import check_out, is_tensor, swapped, type_name
from sphering.sources.rows import ALL, SLAB_BYTES, Rows
from sphering.sources.tensors.device import Device
from sphering.sources.tensors.devices import device_of


class HostRows(ArrayRows):
    """A tensor on the host, seen as an array without a copy."""

    device: Device

    def __init__(self, tensor: Any, device: Device) -> None:
        super().__init__(device.get(tensor))
        self.device = device

    def apply(self, operation: Operation, out: Any = None) -> Any:
        return _apply_on_host(super().apply, self.device, operation, out)


class TensorRows(Rows):
    """A tensor that is brought to the host, and widened if NumPy lacks its type, slab by slab."""

    device: Device
    read_cost = 5e-10

    def __init__(self, tensor: Any, device: Device) -> None:
        self.device, self.layout, self.n_rows = device, device.layout(tensor), tensor.shape[0]
        if tensor.ndim > 2 and device.flattens_freely(tensor):
            tensor = device.xp.reshape(tensor, (self.n_rows, self.layout.width))
        self.tensor = tensor
        self.slab = self._rows_in(SLAB_BYTES, self.layout.dtype.itemsize)

    def cells(self, rows: slice, columns: slice = ALL) -> Any:
        """Return these cells as a two-dimensional tensor, in the layout's type."""
        device, width = self.device, self.layout.width
        rows = slice(*rows.indices(self.n_rows))
        if self.tensor.ndim == 2:
            part = self.tensor[rows, columns]
        elif columns == ALL:
            part = self.tensor[rows, ...]
            part = device.xp.reshape(part, (part.shape[0], width))
        else:
            places = np.unravel_index(np.arange(*columns.indices(width)), self.layout.shape)
            part = self.tensor[(rows, *map(device.put, places))]
        return device.cast(part, self.layout.dtype)

    def read(self, rows: slice, columns: slice = ALL) -> Array:
        with self.device.exact():
            return self.device.get(self.cells(rows, columns))

    def apply(self, operation: Operation, out: Any = None) -> Any:
        return _apply_on_host(super().apply, self.device, operation, out)


def open_tensor(data: Any, transposed: bool) -> Rows:
    """Return a tensor as a source: on its device, unless that is the host or lacks float64."""
    device = device_of(data)
    tensor = swapped(device.plain(data)) if transposed else device.plain(data)
    if device.is_host and device.layout(tensor).dtype.name == type_name(tensor.dtype):
        return HostRows(tensor, device)
    if not device.computes:
        return TensorRows(tensor, device)
    from sphering.sources.tensors.rows import DeviceRows

    return DeviceRows(tensor, device)


def host_vector(tensor: Any) -> Array:
    """Return a small tensor of any shape and real type as an array."""
    device = device_of(tensor)
    column = device.xp.reshape(device.plain(tensor), (-1, 1))
    return TensorRows(column, device).read(ALL).reshape(tuple(tensor.shape))


def deliverable(operation: Operation, device: Device, out: Any) -> Operation:
    """Return `operation` with a result type that the device holds; refuse an unfit `out`."""
    if is_tensor(out):
        if device_of(out) is not device:
            raise ValueError(f"out is in {device_of(out)}. Pass one in {device}, as X is.")
        if not compat.is_writeable_array(out) or getattr(out, "requires_grad", False):
            raise TypeError("out is immutable or requires a gradient. Leave it out.")
    if out is not None or device.holds(operation.dtype):
        return operation
    if operation.dtype != DOUBLE:
        raise ValueError(f"There is no {operation.dtype} in {device}. Ask for a 32-bit type.")
    narrowed = copy.copy(operation)
    narrowed.dtype = SINGLE
    return narrowed


def _apply_on_host(
    apply: Callable[[Operation, Any], Any], device: Device, operation: Operation, out: Any
) -> Any:
    operation = deliverable(operation, device, out)
    if out is None:
        return device.adopt(apply(operation, None))
    if not is_tensor(out):
        return apply(operation, out)
    if device.is_host:
        out[:0, ...] = 0  # Autograd cannot see NumPy write, and must know that `out` has changed.
        apply(operation, device.get(out))
    else:
        results = apply(operation, None)
        check_out(out, results.shape)
        with device.exact():
            out[...] = device.adopt(results.reshape(tuple(out.shape)))
    return out
