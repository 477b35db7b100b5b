"""What one sample looks like: its shape, its columns' names and how finely they are stored."""

import math
from typing import NamedTuple, Self

import numpy as np

from sphering.core.precision import DType, InputPrecision

_NAMES_SHOWN = 5


class Layout(NamedTuple):
    """The shape of one sample, the type and precision of its values, and the columns' names."""

    shape: tuple[int, ...]
    dtype: DType
    precision: InputPrecision
    names: tuple[str, ...] | None = None

    @staticmethod
    def of(shape: tuple[int, ...], dtype: DType) -> "Layout":
        """Describe unnamed samples whose values all have one type."""
        return Layout(shape, dtype, InputPrecision.of(dtype))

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

    def no_rows(self) -> ValueError:
        """Describe data of this layout that is empty."""
        return ValueError(
            f"X has 0 sample(s) (shape={(0, *self.shape)}) while a minimum of 1 is required. "
            "Check the step that selects its rows."
        )

    def check(self, given: Self, owner: str) -> None:
        """Refuse `given` unless it has these columns. Unnamed columns match by position."""
        if self.names and given.names and self.names != given.names:
            raise ValueError(_name_mismatch(self.names, given.names))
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

    def equals(self, other: Self) -> bool:
        """Tell whether both describe the same samples in every way."""
        is_alike = (self.shape, self.dtype, self.names) == (other.shape, other.dtype, other.names)
        return is_alike and self.precision.equals(other.precision)

    def merged(self, other: Self, share: float) -> "Layout":
        """Describe the same columns in rows of which this `share` has the `other` layout."""
        if self.equals(other):
            return self
        dtype = np.result_type(self.dtype, other.dtype)
        precision = self.precision.mixed(other.precision, share)
        return Layout(self.shape, dtype, precision, self.names or other.names)


def _name_mismatch(expected: tuple[str, ...], given: tuple[str, ...]) -> str:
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
