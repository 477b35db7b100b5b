"""The promised accuracy, the stated limits, and the estimate of what rounding costs."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

SINGLE: DType = np.dtype(np.float32)
DOUBLE: DType = np.dtype(np.float64)

# Unit roundoffs: the largest relative error of one operation.
ROUNDOFF = 2.0**-53
SINGLE_ROUNDOFF = 2.0**-24

# The relative error that each kept variance is promised to stay within.
TOLERANCE = 1e-6
SINGLE_TOLERANCE = 1e-4

# Squares of these spreads, summed over 1e9 rows or divided by 1e18, are still normal float64s.
SMALLEST_SPREAD = 1e-144
LARGEST_SPREAD = 1e149

# Products of two spreads within this range, summed over the rows, stay well inside float32's.
SINGLE_RANGE = 2.0**35

# Measured, not proved: no trial needed over 47 for the first. The worst-case bounds grow with
# the block's length, and would send every fit through a second pass.
_PRODUCT_GROWTH = 64
_DECOMPOSITION_GROWTH = 8


def blur(roundoff: float, load: Array | float, largest: float) -> Any:
    """Estimate the absolute error of an eigenvalue of a matrix of products, S = XᵀX.

    The products contribute in proportion to `load`, Σⱼ uⱼ² Sⱼⱼ for the eigenvector u, and the
    float64 decomposition in proportion to the `largest` eigenvalue.
    """
    return _PRODUCT_GROWTH * roundoff * load + _DECOMPOSITION_GROWTH * ROUNDOFF * largest


def output_type(dtype: DType) -> DType:
    """Return float32 if it holds every value of `dtype`, else float64."""
    return SINGLE if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else DOUBLE


def fits_single(values: Array) -> bool:
    """Tell whether float32 holds each nonzero value without overflow or loss of digits."""
    sizes = np.abs(values[values != 0])
    limits = np.finfo(np.float32)
    return not sizes.size or bool(limits.smallest_normal <= sizes.min() <= sizes.max() < limits.max)
