"""What a solver may ask of the data, wherever it lives."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from sphering.core.layout import Layout
from sphering.core.linalg import eigen, upper_triangle
from sphering.core.moments import Moments
from sphering.core.operations import Operation
from sphering.core.precision import DOUBLE, Array, output_type
from sphering.core.units import Units

if TYPE_CHECKING:
    from sphering.sources.tensors.device import Device

Sum = TypeVar("Sum")

# The solvers multiply in float32 spreads down to 2⁻⁴⁵, whose squares leave room for this factor.
_SINGLE_WEIGHTS = 2.0**30


@dataclass(frozen=True, eq=False)
class Triangle:
    """The R of a QR factorisation of some rows. `+` gives that of the rows of both."""

    matrix: Array

    def __add__(self, other: "Triangle") -> "Triangle":
        return Triangle(upper_triangle(np.concatenate([self.matrix, other.matrix], axis=-2)))


class Sparsity(NamedTuple):
    """The seconds that a sparse row adds to each kind of pass; infinite where dense is quicker.

    `diagonal` is that of the moments, and `product` is with `block` vectors, the number that suits
    it. `two_sided` tells whether the rows can be multiplied from the left as cheaply.
    """

    moments: float
    gram: float
    diagonal: float
    product: float
    two_sided: bool
    block: int


class Source(ABC):
    """Rows of any kind, with their weights, offered as a few passes.

    Below, Y is the rows less the centre in `units`, each times the root of its weight. It is not
    divided by the scale.

    Attributes
    ----------
    layout : Layout
    n_rows : int or None
        None if it takes a pass to find out.
    weights : ndarray of shape (n,) or None
    rereadable : bool
        Whether there can be a second pass.
    sparsity : Sparsity or None
        What the passes cost, if they visit only the cells that are stored.
    read_cost : float
        Seconds that a pass spends fetching one cell, beyond what an array in memory costs.
    device : Device or None
        Where the rows live, and their results go, if they are tensors.
    """

    layout: Layout
    n_rows: int | None
    weights: Array | None = None
    rereadable = True
    sparsity: Sparsity | None = None
    read_cost = 0.0
    device: "Device | None" = None

    @property
    def gpu(self) -> "Device | None":
        """The device, if the passes run there and not in NumPy."""
        return self.device if self.device and self.device.computes else None

    def may_have_gaps(self) -> bool:
        """Tell whether a cell could be NaN, as far as that shows without a pass over the rows."""
        return self.layout.dtype.kind == "f"

    def counted(self) -> "Source":
        """Return this source with `n_rows` known, if a fit would gain by the pass that it takes."""
        return self

    def has_extreme_weights(self) -> bool:
        """Tell whether the weights could push float32 products out of range."""
        if self.weights is None:
            return False
        return not 1 / _SINGLE_WEIGHTS < self.weights.max(initial=0) < _SINGLE_WEIGHTS

    def eigen(self, matrix: Array, count: int | None = None) -> tuple[Array, Array]:
        """Decompose a matrix of the rows' products, as `linalg.eigen` does, where the rows are."""
        return (self.device.eigen if self.device else eigen)(matrix, count)

    @abstractmethod
    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        """Return the moments, or refuse a cell that is not finite.

        Unless `precise`, float32 rows may be multiplied in float32. With `diagonal`, the scatter
        is only its diagonal.
        """

    @abstractmethod
    def product(self, units: Units, axes: Array, *, precise: bool, back: bool = True) -> Array:
        """With Z = Y axesᵀ for (m, d) `axes`, return [ZᵀY, ZᵀZ]; without `back`, ZᵀZ alone."""

    @abstractmethod
    def triangle(self, units: Units) -> Triangle:
        """Return the R of Y = QR."""

    @abstractmethod
    def apply(self, operation: Operation, out: Any = None) -> Any:
        """Return the results for all rows, of shape (n, *operation.shape); in `out`, if given."""


def apply_to_part(operation: Operation, part: Source) -> Any:
    """Apply an operation that was made for the first part's type to a part of any type."""
    if operation.working != DOUBLE == output_type(part.layout.dtype):
        operation = operation.on(operation.whole_map, np)
    return part.apply(operation)


class Partitioned(Source):
    """Rows that come in parts, each a source itself. A pass is the sum of the parts' passes."""

    @abstractmethod
    def fold(self, one_pass: Callable[[Source], Sum]) -> Sum:
        """Add up what `one_pass`, which can be pickled, returns for each part."""

    def moments(self, *, precise: bool, diagonal: bool = False) -> Moments:
        return self.fold(methodcaller("moments", precise=precise, diagonal=diagonal))

    def product(self, units: Units, axes: Array, *, precise: bool, back: bool = True) -> Array:
        return self.fold(methodcaller("product", units, axes, precise=precise, back=back))

    def triangle(self, units: Units) -> Triangle:
        return self.fold(methodcaller("triangle", units))
