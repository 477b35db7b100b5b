"""Fitted maps that run without this package: in PyTorch, ONNX and FAISS.

Each export takes samples in rows, and subtracts the centre before it multiplies. Each library is
imported only when its export is called.
"""

import os
from importlib import import_module
from typing import Any

from numpy.typing import DTypeLike

from sphering.core.maps import DenseMap, LowRankMap
from sphering.model.fitted import Fitted, Sized, unwrapped

__all__ = ["to_faiss", "to_onnx", "to_torch"]


def to_torch(est: Any, *, dtype: Any = None, shape: tuple[int, ...] | None = None) -> Any:
    """Return the fitted map as a `torch.nn.Module`, whose `inverse` method is the way back.

    Parameters
    ----------
    est : fitted estimator
    dtype : torch.float32 or torch.float64, optional
        The type of the buffers. By default, that in which `transform` multiplies the fitted data.
    shape : tuple of int, optional
        That of one sample, for a model that serves pictures of any size. By default, the fitted.
    """
    _require("torch", "to_torch")
    from sphering.export.torch_module import module_of

    model = _model_of(est)
    return module_of(_sized(model, shape), model.layout.dtype, dtype)


def to_onnx(
    est: Any, path: str | os.PathLike[str], *, inverse: bool = False, dtype: DTypeLike = "float32"
) -> None:
    """Write the fitted map to `path` as an ONNX graph from "X" to "Z", for any number of rows.

    Parameters
    ----------
    est : fitted PCA or Whitener
    path : str or path
    inverse : bool, default=False
        Write the way back, from "Z" to "X".
    dtype : {"float32", "float64"}, default="float32"
        The type of the graph's input and output.
    """
    _require("onnx", "to_onnx")
    from sphering.export.onnx_graph import write

    model = _model_of(est)
    write(_matrix_map(model, "ONNX"), model.layout.names, path, inverse, dtype)


def to_faiss(est: Any, index: Any = None) -> Any:
    """Return a `faiss.IndexPreTransform` that maps vectors and queries on their way to `index`.

    Its `reconstruct` gives vectors in the original space.

    Parameters
    ----------
    est : fitted PCA or Whitener
    index : faiss.Index, optional
        An index of as many dimensions as the scores have. By default, an exact Euclidean one.
    """
    _require("faiss", "to_faiss")
    from sphering.export.faiss_chain import wrap

    return wrap(_matrix_map(_model_of(est), "FAISS").map, index)


def _require(extra: str, function: str) -> None:
    try:
        import_module(extra)
    except ModuleNotFoundError as error:
        if error.name != extra:
            raise
        raise ModuleNotFoundError(
            f"{function} needs the {extra} package, which is not installed. In sphering's folder, "
            f'run: pip install ".[{extra}]"',
            name=extra,
        ) from None


def _model_of(est: Any) -> Fitted:
    if not isinstance(model := unwrapped(est), Fitted):
        raise TypeError(
            f"Cannot export a {type(est).__name__}. Pass one of sphering's fitted estimators; of a "
            "pipeline, pass that step, and of a file, sphering.load(path)."
        )
    return model


def _sized(model: Fitted, shape: tuple[int, ...] | None = None) -> Sized:
    sized = model.sized(model.layout._replace(shape=tuple(shape or model.layout.shape)))
    if shape is not None and tuple(shape) != sized.sample_shape:
        raise ValueError(
            f"shape is {shape}, and this model takes samples of shape {sized.sample_shape}. "
            "Leave it out."
        )
    if not sized.map.n_outputs:
        raise ValueError("This model keeps no components. Fit with n_components=1 or more.")
    return sized


def _matrix_map(model: Fitted, target: str) -> Sized:
    sized = _sized(model)
    if not isinstance(sized.map, DenseMap | LowRankMap):
        raise ValueError(
            f"A {sized.map.kind} map cannot be exported to {target}. Export it to PyTorch, with "
            "sphering.export.to_torch, or fit a Whitener."
        )
    return sized
