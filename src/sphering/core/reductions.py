"""Reductions that a fit of a few columns makes often. Each passes NaN on, as NumPy's own do.

On a short array `max` spends a microsecond setting up its ufunc, five times what `argmax` takes.
"""

from sphering.core.precision import Array


def largest(values: Array) -> float:
    """Return the largest of one or more `values`."""
    return values.item(values.argmax())


def smallest(values: Array) -> float:
    """Return the smallest of one or more `values`; of booleans, whether all are true."""
    return values.item(values.argmin())
