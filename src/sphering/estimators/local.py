"""Whitening for samples too large for one matrix: tile by tile, or by a filter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sphering.core.local_maps import BlockMap
from sphering.core.precision import DOUBLE, SINGLE, Array, fits_single
from sphering.core.window import Window
from sphering.estimators.base import Estimator
from sphering.model import Plan, Settings, local_fitting
from sphering.model.local import BlockModel, ConvModel, LocalModel, SharedModel


class LocalEstimator(Estimator[LocalModel]):
    """Attributes are read-only; float32 for float32 input, if they fit."""

    @property
    def plan_(self) -> Plan:
        """How the fit was solved, and its passes and memory."""
        return self.model_.plan

    def _window(self) -> Window:
        raise NotImplementedError

    def _fit(self, settings: Settings, X: Any, sample_weight: Any = None) -> LocalModel:
        return local_fitting.fit(settings, self._window(), X, sample_weight)

    def _add(self, X: Any, sample_weight: Any) -> local_fitting.LocalRunning:
        return local_fitting.add(self._fitted, self._settings(), self._window(), X, sample_weight)

    def _settings(self) -> Settings:
        method = self.__dict__.get("method", "zca")
        return super()._settings()._replace(method=method or repr(method))

    def _shown(self, values: Array) -> Array:
        single = self.model_.layout.dtype == SINGLE and fits_single(self.model_.map.spread**2)
        shown = values.astype(SINGLE if single else DOUBLE, copy=False).view()
        shown.flags.writeable = False
        return shown

    def _framed(self, values: Any, like: Any, run: Callable[[Any], Any], *, scores: bool) -> Any:
        fitted = self.model_.layout.shape
        if values.shape[1:] != fitted and self._library() != "default":
            raise ValueError(
                f"set_output names the columns of samples of shape {fitted}, and these have shape "
                f"{values.shape[1:]}. Call set_output(transform='default') for other sizes."
            )
        return super()._framed(values, like, run, scores=scores)


class BlockWhitener(LocalEstimator):
    """Whiten each tile of a picture, or each group of a table's columns, and keep the shape.

    A tile is whitened with all its channels. Where the tile does not divide the picture, the far
    edges get smaller tiles, so nothing is padded or cropped, and the inverse is exact.

    Parameters
    ----------
    block_shape : int, tuple of int, or list of lists
        A tile's size on each pixel axis. One number means a square on pictures, and that many
        neighbouring columns on a table. Lists of column numbers or names group a table's columns.
    shared : bool, default=False
        Fit one map to all the whole tiles. It needs few pictures, and serves those of any size: an
        edge tile is whitened by its own part of the covariance. Otherwise each tile has its own.
    method : {"zca", "pca", "zca-cor", "pca-cor", "cholesky"}, default="zca"
        As in `Whitener`. The PCA forms fill each tile with its components, strongest first.
    channel_axis : int, default=-1
        The axis of X that holds the channels, if X has an axis beyond its samples and pixels.
    epsilon, relative_epsilon, shrinkage, power, center, ddof
        As in `Whitener`, for each tile.

    Examples
    --------
    >>> import numpy as np, sphering
    >>> from sklearn.datasets import load_sample_images
    >>> china, flower = load_sample_images().images
    >>> whitener = sphering.BlockWhitener(8, shared=True).fit(china[None])
    >>> Z = whitener.transform(flower[None, :333, :500])
    >>> np.array_equal(whitener.inverse_transform(Z, dtype="uint8")[0], flower[:333, :500])
    True
    """

    def __init__(
        self,
        block_shape: Any,
        *,
        shared: bool = False,
        method: str = "zca",
        channel_axis: int = -1,
        epsilon: float = 0.0,
        relative_epsilon: float = 0.0,
        shrinkage: float | str | None = None,
        power: float = 1.0,
        center: bool = True,
        ddof: float = 1,
    ) -> None:
        self.block_shape = block_shape
        self.shared = shared
        self.method = method
        self.channel_axis = channel_axis
        self.epsilon = epsilon
        self.relative_epsilon = relative_epsilon
        self.shrinkage = shrinkage
        self.power = power
        self.center = center
        self.ddof = ddof

    @property
    def mean_(self) -> Array:
        """What is subtracted from each column, of shape (d,); if shared, from a tile, (b,)."""
        return self._shown(self._blocks().centre)

    @property
    def blocks_(self) -> list[Array]:
        """Each block's columns in a flattened sample of the fitted shape: whole tiles first."""
        partition = self._blocks().partition
        return [block for region in partition.regions for block in partition.columns(region)]

    @property
    def whitening_(self) -> Any:
        """A (b, b) matrix W for each of `blocks_`; if shared, the one of a whole tile."""
        return self._matrices(self._blocks().whitening)

    @property
    def coloring_(self) -> Any:
        """The inverse of each matrix in `whitening_`."""
        return self._matrices(self._blocks().coloring)

    @property
    def explained_variance_(self) -> Any:
        """The (b,) principal variances of each of `blocks_`; if shared, those of a whole tile."""
        model = self.model_
        if isinstance(model, SharedModel):
            return self._shown(model.piece.spectrum.variances)
        assert isinstance(model, BlockModel)
        partition = model.blocks.partition
        stacks = (partition.gather(region, model.variances) for region in partition.regions)
        return [block for stack in stacks for block in self._shown(stack)]

    @property
    def rank_(self) -> int:
        """How many variances are not null, in all the blocks; if shared, in a whole tile."""
        model = self.model_
        if isinstance(model, SharedModel):
            return model.piece.spectrum.rank
        assert isinstance(model, BlockModel)
        return int(np.count_nonzero(model.variances))

    def _window(self) -> Window:
        return Window("block_shape", self.block_shape, self.shared, self.channel_axis)

    def _blocks(self) -> BlockMap:
        map = self.model_.map
        assert isinstance(map, BlockMap)
        return map

    def _matrices(self, stacks: tuple[Array, ...]) -> Any:
        if self.model_.window.shared:
            return self._shown(stacks[0][0])
        return [matrix for stack in stacks for matrix in self._shown(stack)]


class ConvWhitener(LocalEstimator):
    """Whiten pictures of any size with one filter across their channels, with no seams.

    The filter is the middle pixel's part of the ZCA of all patches. It treats left as right and up
    as down, and pictures are mirrored at their edges; so the cosine transform inverts it exactly.
    It gives the fitted pixels unit variance, and leaves their neighbours almost uncorrelated.

    Parameters
    ----------
    kernel_size : int or tuple of int
        The filter's odd size on each pixel axis. One number means a square on pictures, and that
        many neighbouring columns on a table.
    channel_axis : int, default=-1
        The axis of X that holds the channels, if X has an axis beyond its samples and pixels.
    epsilon, relative_epsilon, shrinkage, power, center, ddof
        As in `Whitener`, for the covariance of the patches.

    Examples
    --------
    >>> import numpy as np, sphering
    >>> from sklearn.datasets import load_sample_images
    >>> china, flower = load_sample_images().images
    >>> whitener = sphering.ConvWhitener(7).fit(china[None])
    >>> whitener.kernel_.shape
    (3, 3, 7, 7)
    >>> Z = whitener.transform(flower[None])
    >>> np.array_equal(whitener.inverse_transform(Z, dtype="uint8")[0], flower)
    True
    """

    def __init__(
        self,
        kernel_size: Any,
        *,
        channel_axis: int = -1,
        epsilon: float = 0.0,
        relative_epsilon: float = 0.0,
        shrinkage: float | str | None = None,
        power: float = 1.0,
        center: bool = True,
        ddof: float = 1,
    ) -> None:
        self.kernel_size = kernel_size
        self.channel_axis = channel_axis
        self.epsilon = epsilon
        self.relative_epsilon = relative_epsilon
        self.shrinkage = shrinkage
        self.power = power
        self.center = center
        self.ddof = ddof

    @property
    def mean_(self) -> Array:
        """What is subtracted from each channel, of shape (c,)."""
        return self._shown(self.model_.map.centre)

    @property
    def kernel_(self) -> Array:
        """The filter, of shape (output channels, input channels, *kernel_size)."""
        return self._shown(self._filter().kernel)

    @property
    def explained_variance_(self) -> Array:
        """The principal variances of the patches."""
        return self._shown(self._filter().piece.spectrum.variances)

    @property
    def rank_(self) -> int:
        """How many of the patches' variances are not null."""
        return self._filter().piece.spectrum.rank

    def _window(self) -> Window:
        return Window("kernel_size", self.kernel_size, True, self.channel_axis)

    def _filter(self) -> ConvModel:
        model = self.model_
        assert isinstance(model, ConvModel)
        return model
