"""What the array API leaves to each library: transfers, and the settings that cost accuracy."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any

import array_api_compat as compat
import numpy as np

from sphering.core import linalg
from sphering.core.caching import cached_property
from sphering.core.layout import Grain, Layout
from sphering.core.precision import DOUBLE, SINGLE, SINGLE_TOLERANCE, Array, DType
from sphering.sources.checks import check_shape, check_type, type_name

# Below this size LAPACK on the host takes some 20 ms, and a GPU has too little work to gain.
LARGE_MATRIX = 512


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
    """

    is_host = False

    def __init__(self, xp: Any, place: Any) -> None:
        self.xp, self.place = xp, place

    def __str__(self) -> str:
        return f"{self.xp.__name__.removeprefix('array_api_compat.')} on {self.place}"

    def put(self, array: Array) -> Any:
        """Return a copy of `array` on the device."""
        with self.exact():
            return self.adopt(np.array(array, order="C"))

    def adopt(self, array: Array) -> Any:
        """Return a fresh `array` as a tensor, which may share its memory."""
        return self.xp.asarray(array, device=self.place)

    def get(self, tensor: Any) -> Array:
        """Return a tensor of a NumPy type as an array: a view if it is on the host, else a copy."""
        return np.from_dlpack(tensor, device="cpu")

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

    def cast(self, tensor: Any, dtype: DType) -> Any:
        """Return `tensor` in a NumPy type's counterpart; itself if it has that type."""
        return self.xp.astype(tensor, getattr(self.xp, dtype.name), copy=False)

    def joined(self, tensors: list[Any]) -> Any:
        """Return the rows of all these tensors as one."""
        with self.exact():
            return self.xp.concat(tensors) if tensors[1:] else tensors[0]

    def layout(self, tensor: Any) -> Layout:
        """Describe the samples. Floats that NumPy lacks are read as float32, at their own grain."""
        shape, name = tuple(tensor.shape), type_name(tensor.dtype)
        check_shape(shape)
        if name.startswith(("bfloat", "float8")):
            limits = self.xp.finfo(tensor.dtype)
            eps = float(limits.eps)
            tiny = eps * float(limits.smallest_normal)
            return Layout(shape[1:], SINGLE, Grain(eps, tiny, SINGLE_TOLERANCE))
        if name not in np.sctypeDict:
            raise ValueError(f"X has type {tensor.dtype}. Convert it to float32.")
        check_type(dtype := np.dtype(name))
        return Layout(shape[1:], dtype, Grain.of(dtype))

    def eigen(self, matrix: Array, count: int | None = None) -> tuple[Array, Array]:
        """Do what `linalg.eigen` does, on the device if the matrix is large."""
        size = len(matrix)
        if self.is_host or size < LARGE_MATRIX or not self.has_double:
            return linalg.eigen(matrix, count)
        first = size - max(count or 0, 1) if linalg.is_partial(size, count) else 0
        # Unlike LAPACK's, a GPU's routines need not guard against overflow and underflow.
        unit = 2.0 ** int(np.frexp(matrix.diagonal().max())[1])
        with self.exact():
            values, vectors = self.xp.linalg.eigh(self.put(matrix) / unit)
            values, vectors = self.get(values[first:]), self.get(vectors[:, first:])
        return values[::-1] * unit, vectors.T[::-1].copy()

    @cached_property
    def _types(self) -> dict[str, Any]:
        return self.xp.__array_namespace_info__().dtypes(device=self.place)


class Torch(Device):
    """A PyTorch device."""

    def __init__(self, xp: Any, place: Any) -> None:
        super().__init__(xp, place)
        self.is_host = place.type == "cpu"

    def get(self, tensor: Any) -> Array:
        return tensor.numpy(force=True)

    def plain(self, tensor: Any) -> Any:
        import torch

        if tensor.layout != torch.strided or tensor.is_nested:
            raise TypeError(
                "X is a sparse or nested tensor. Pass a dense one, such as X.to_dense(), or a "
                "SciPy sparse matrix."
            )
        if tensor.is_meta:
            raise TypeError("X is on the meta device, which holds no values. Pass real data.")
        if tensor.is_cuda:
            # Streams belong to threads. Ours would not wait for the one that is still writing X.
            torch.cuda.current_stream(tensor.device).synchronize()
        return tensor.detach()

    def exact(self) -> AbstractContextManager[Any]:
        import torch

        kind = self.place.type
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            return torch.autocast(kind, enabled=False)
        return nullcontext()

    def rounds_products(self) -> bool:
        # This setting belongs to the process, and other threads rely on it: it is only ever read.
        # Each of PyTorch's older and broader switches shows in it.
        import torch

        if not hasattr(torch.backends, "fp32_precision"):  # Before PyTorch 2.9.
            return torch.get_float32_matmul_precision() != "highest"
        backend: Any = torch.backends.cuda if self.place.type == "cuda" else torch.backends.mkldnn
        return backend.matmul.fp32_precision not in ("none", "ieee")

    def flattens_freely(self, tensor: Any) -> bool:
        return tensor[:1].is_contiguous()

    def may_overlap(self, a: Any, b: Any) -> bool:
        return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()

    def same_rows(self, a: Any, b: Any) -> bool:
        return (a.data_ptr(), a.stride(0), a.dtype) == (b.data_ptr(), b.stride(0), b.dtype)

    def holds(self, dtype: DType) -> bool:
        return dtype != DOUBLE or super().holds(dtype)


class CuPy(Device):
    """A CuPy device."""

    def get(self, tensor: Any) -> Array:
        return tensor.get()

    def plain(self, tensor: Any) -> Any:
        with self.exact():
            import_module("cupy").cuda.get_current_stream().synchronize()  # As for PyTorch.
        return tensor

    def exact(self) -> AbstractContextManager[Any]:
        # CuPy computes on the current device. One Device object cannot be entered by two threads.
        return type(self.place)(self.place.id)

    def rounds_products(self) -> bool:
        return int(os.environ.get("CUPY_TF32", "0")) > 0

    def flattens_freely(self, tensor: Any) -> bool:
        return tensor[:1].flags.c_contiguous

    def may_overlap(self, a: Any, b: Any) -> bool:
        return import_module("cupy").may_share_memory(a, b)

    def same_rows(self, a: Any, b: Any) -> bool:
        return (a.data.ptr, a.strides[0]) == (b.data.ptr, b.strides[0])


class Jax(Device):
    """A JAX device or, with no `place`, the several that an array is sharded over."""

    def __init__(self, xp: Any, place: Any) -> None:
        super().__init__(xp, place)
        self.is_host = place is not None and place.platform == "cpu"

    def get(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def plain(self, tensor: Any) -> Any:
        import jax

        if self.place is None and any(jax.typeof(tensor).sharding.spec):
            raise TypeError(
                "X is sharded over a mesh with explicit axes, so its rows cannot be sliced. Pass "
                "jax.device_put(X, jax.devices()[0]), or make the mesh with AxisType.Auto."
            )
        return tensor

    @contextmanager
    def exact(self) -> Iterator[None]:
        import jax

        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            yield

    def flattens_freely(self, tensor: Any) -> bool:
        return False  # JAX has no views.

    def holds(self, dtype: DType) -> bool:
        import jax

        return jax.dtypes.canonicalize_dtype(dtype) == dtype

    @property
    def has_double(self) -> bool:
        import jax

        return (self.place or jax.devices()[0]).platform in ("cpu", "gpu")


_known: dict[tuple[Any, str], Device] = {}


def device_of(tensor: Any) -> Device:
    """Return the one Device for this tensor's library and place."""
    xp, place, kind = compat.array_namespace(tensor), compat.device(tensor), Device
    if compat.is_torch_array(tensor):
        kind = Torch
    elif compat.is_cupy_array(tensor):
        kind = CuPy
    elif compat.is_jax_array(tensor):
        if place is None:
            raise TypeError(
                "X is being traced by JAX, and has no values yet. Call this outside jit, grad and "
                "vmap. Inside them, use the fitted arrays: (X - est.mean_) @ est.whitening_.T."
            )
        kind, place = Jax, place if len(tensor.devices()) == 1 else None
    key = (xp, str(place))
    return _known.get(key) or _known.setdefault(key, kind(xp, place))
