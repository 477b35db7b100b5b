"""What one sample looks like: its shape, its columns' names and how finely they are stored."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from sphering.core.precision import DOUBLE, SINGLE_TOLERANCE, TOLERANCE, Array, DType

_NAMES_SHOWN = 5


class Grain(NamedTuple):
    """How coarsely the input was stored. `eps` and `tiny` are numbers, or one for each column."""

    eps: float | Array
    tiny: float | Array
    tolerance: float

    @staticmethod
    @cache
    def of(dtype: DType) -> "Grain":
        """Describe a NumPy type. Integers are exact, and so as fine as the float64 they become."""
        coarse = dtype.kind == "f" and dtype.itemsize < DOUBLE.itemsize
        limits = np.finfo(dtype if coarse else DOUBLE)
        tolerance = SINGLE_TOLERANCE if coarse else TOLERANCE
        return Grain(float(limits.eps), float(limits.smallest_subnormal), tolerance)

    @staticmethod
    def of_columns(dtypes: Sequence[DType]) -> "Grain":
        """Describe columns that each have a type of their own."""
        grains = {Grain.of(dtype) for dtype in set(dtypes)}
        if len(grains) == 1:
            return grains.pop()
        eps, tiny, tolerances = np.array([Grain.of(dtype) for dtype in dtypes]).T
        return Grain(eps, tiny, float(tolerances.min()))

    def coarser(self, other: Self) -> "Grain":
        """Describe columns that hold values of both grains."""
        return Grain(
            np.maximum(self.eps, other.eps),
            np.maximum(self.tiny, other.tiny),
            max(self.tolerance, other.tolerance),
        )


class Layout(NamedTuple):
    """The shape of one sample, the type and grain of its values, and the columns' names."""

    shape: tuple[int, ...]
    dtype: DType
    grain: Grain
    names: tuple[str, ...] | None = None

    @property
    def width(self) -> int:
        """The number of features, d."""
        return math.prod(self.shape)

    def label(self, column: int) -> str:
        """Name a column for a message."""
        if self.names is not None:
            return f"column {self.names[column]!r}"
        if len(self.shape) > 1:
            return f"position {tuple(map(int, np.unravel_index(column, self.shape)))}"
        return f"column {column}"

    def check(self, given: Self, owner: str) -> None:
        """Refuse `given` unless it has these columns. Unnamed columns match by position."""
        if self.names and given.names and self.names != given.names:
            raise ValueError(_name_trouble(self.names, given.names))
        if given.shape == self.shape:
            return
        if given.width != self.width:
            raise ValueError(
                f"X has {given.width} features, but {owner} is expecting {self.width} features "
                "as input. Pass the same columns as before; if they are in rows, transpose X."
            )
        if len(given.shape) > 1 and len(self.shape) > 1:
            raise ValueError(
                f"X has samples of shape {given.shape}, but {owner} is expecting {self.shape}. "
                "Put the axes in the same order as before."
            )

    def merged(self, other: Self, owner: str) -> "Layout":
        """Describe the rows of both layouts together, if they have the same columns."""
        self.check(other, owner)
        if other.grain is self.grain and other.dtype == self.dtype:
            return self if self.names else self._replace(names=other.names)
        return Layout(
            self.shape,
            np.result_type(self.dtype, other.dtype),
            self.grain.coarser(other.grain),
            self.names or other.names,
        )


def _name_trouble(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
    """Say how two lists of names differ, in the words that scikit-learn's users match on."""
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in (
        ("Feature names unseen at fit time:", sorted(set(given) - set(expected))),
        ("Feature names seen at fit time, yet now missing:", sorted(set(expected) - set(given))),
    ):
        if names:
            lines += [heading, *(f"- {name}" for name in names[:_NAMES_SHOWN])]
            lines += ["- ..."] * (len(names) > _NAMES_SHOWN)
    if len(lines) == 1:
        place = next(j for j, name in enumerate(given) if name != expected[j])
        lines.append("Feature names must be in the same order as they were in fit.")
        lines.append(f"Column {place} is {given[place]!r}, and was {expected[place]!r}.")
    fix = "Select the fitted columns first: X[list(est.feature_names_in_)]"
    return "\n".join([*lines, f"{fix}, or X.loc[...] with sample_axis=1."])
