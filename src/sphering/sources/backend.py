"""A place where tensors live: transfers, and the large matrices that are worked on there."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat as compat
import numpy as np

from sphering.core import linalg
from sphering.core.precision import DOUBLE, Array, DType
from sphering.runtime import tuning
from sphering.runtime.caching import cached_property

# These GPUs' tensor cores multiply float64 as fast as their other cores do float32. Their kin of
# the same compute capability, such as the H20, are 30 times slower at it, so the name must tell.
_FAST_DOUBLE = re.compile(r"\b(A100|H100|G?H200)\b")


class Device:
    """Where some tensors live, for any library that follows the array API.

    Attributes
    ----------
    xp : module
        The library's array API namespace.
    place
        Its own name for the device.
    is_host : bool
        Whether NumPy can view the tensors' memory.
    has_addresses : bool
        Whether the library tells where in memory a tensor is.
    """

    is_host = has_addresses = False

    def __init__(self, xp: Any, place: Any) -> None:
        self.xp, self.place = xp, place

    def __str__(self) -> str:
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.place}"

    def put(self, array: Array) -> Any:
        """Return `array` on the device. Neither may be changed while the other is in use."""
        is_plain = array.flags.carray and min(array.strides) > 0
        with self.exact():
            return self.adopt(array if is_plain else np.array(array, order="C"))

    def adopt(self, array: Array) -> Any:
        """Return a fresh `array` as a tensor, which may share its memory."""
        return self.xp.asarray(array, device=self.place)

    def get(self, tensor: Any) -> Array:
        """Return a tensor of a NumPy type as an array: a view if it is on the host, else a copy."""
        return np.from_dlpack(tensor, device="cpu")

    def fetch(self, tensor: Any, out: Array) -> None:
        """Copy a tensor into the array `out`, of the same shape and type."""
        out[...] = self.get(tensor)

    def plain(self, tensor: Any) -> Any:
        """Return the values of `tensor` alone, or refuse one that has none to read."""
        return tensor

    def exact(self) -> AbstractContextManager[Any]:
        """Return a context in which this thread computes in the types that it is given."""
        return nullcontext()

    def rounds_products(self) -> bool:
        """Tell whether float32 products lose digits even in `exact`, as they do under TF32."""
        return False

    def flattens_freely(self, tensor: Any) -> bool:
        """Tell whether joining the axes of each sample makes no copy."""
        return True

    def may_overlap(self, a: Any, b: Any) -> bool:
        """Tell whether two tensors might share memory."""
        return True

    def same_rows(self, a: Any, b: Any) -> bool:
        """Tell whether each row of `a` surely starts where that of `b` does."""
        return a is b

    def holds(self, dtype: DType) -> bool:
        """Tell whether the caller can have results of this type here."""
        return dtype.itemsize < 8 or dtype.name in self._types

    @property
    def has_double(self) -> bool:
        """Whether float64 can be used within `exact`. The promises cannot be kept without it."""
        return self.holds(DOUBLE)

    @property
    def name(self) -> str:
        """The maker's name for a GPU's model."""
        return ""

    @cached_property
    def has_fast_double(self) -> bool:
        """Whether large products take no longer in float64 than in float32."""
        return bool(_FAST_DOUBLE.search(self.name))

    @property
    def block_bytes(self) -> int:
        """The size of a block. Fast float64 comes with 40 GB or more, and many cores to fill."""
        return tuning.current.device_block_bytes * (2 if self.has_fast_double else 1)

    @property
    def computes(self) -> bool:
        """Whether the passes run here, and not in NumPy."""
        return not self.is_host and self.has_double

    def takes(self, size: int) -> bool:
        """Tell whether work on a square matrix of this size is worth sending here."""
        return size >= tuning.current.device_matrix_size and self.computes

    def run(self, formula: Callable[..., tuple[Any, ...]], *arrays: Array) -> tuple[Array, ...]:
        """Return `formula(*arrays)`, worked out here."""
        with self.exact():
            return tuple(map(self.get, formula(*map(self.put, arrays))))

    def affine(self, rows: Any, matrix: Any, bias: Any) -> Any:
        """Return rows matrixᵀ − bias."""
        product = rows @ matrix.T
        product -= bias
        return product

    def cast(self, tensor: Any, dtype: DType) -> Any:
        """Return `tensor` in a NumPy type's counterpart; itself if it has that type."""
        return self.xp.astype(tensor, getattr(self.xp, dtype.name), copy=False)

    def joined(self, tensors: list[Any]) -> Any:
        """Return the rows of all these tensors as one."""
        with self.exact():
            return self.xp.concat(tensors) if tensors[1:] else tensors[0]

    def owns(self, value: Any) -> bool:
        """Tell whether `value` is one of this library's tensors."""
        return compat.is_array_api_obj(value) and compat.array_namespace(value) is self.xp

    def eigh(self, matrix: Array, count: int | None = None) -> tuple[Array, Array]:
        """Do what `linalg.eigh` does, on the device if the matrix is large."""
        size, xp = len(matrix), self.xp
        if not self.takes(size):
            return linalg.eigh(matrix, count)
        first = size - max(count or 0, 1) if linalg.is_partial(size, count) else 0
        # Unlike LAPACK's, a GPU's routines need not guard against overflow and underflow.
        unit = 2.0 ** int(np.frexp(matrix.diagonal().max())[1])

        def leading(matrix: Any) -> tuple[Any, Any]:
            values, vectors = xp.linalg.eigh(matrix / unit)
            return xp.flip(values[first:], axis=0) * unit, xp.flip(vectors[:, first:].T, axis=0)

        values, axes = self.run(leading, matrix)
        return values, np.require(axes, requirements=["C", "W"])

    @cached_property
    def _types(self) -> dict[str, Any]:
        return self.xp.__array_namespace_info__().dtypes(device=self.place)
