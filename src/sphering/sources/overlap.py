"""Whether `out` is the memory or the file that the rows come from."""

import os
from types import SimpleNamespace
from typing import Any

import numpy as np

from sphering.core.precision import Array

OTHER_ROWS = "out overlaps other rows of X. Pass X itself or a separate array."


def is_overwritten(rows: Any, out: Any, first_row: int = 0) -> bool:
    """Tell whether `rows` lie in `out`, each under its own result; refuse any other overlap.

    Their results go to `out` from `first_row` on.
    """
    if not may_overlap(rows, out):
        return False
    if not isinstance(out, np.ndarray):
        return True
    rows, out = _as_seen_from(out, rows), np.asarray(out)
    stop = first_row + len(rows)
    own = out[first_row:stop]
    # With equal steps between rows, what holds for the first row holds for all.
    in_step = len(rows) == 1 or rows.strides[0] == out.strides[0]
    pairs = [(rows[:1], own[1:]), (rows[1:], own[:1])] if in_step else [(rows, own)]
    pairs += [(rows, out[:first_row]), (rows, out[stop:])]
    if any(np.shares_memory(*pair) for pair in pairs):
        raise ValueError(OTHER_ROWS)
    return bool(np.shares_memory(rows[:1], own[:1]))


def may_overlap(values: Any, out: Any) -> bool:
    """Tell whether two arrays' addresses interleave, or two stored arrays are one."""
    if isinstance(values, np.ndarray) and isinstance(out, np.ndarray):
        return bool(np.may_share_memory(_as_seen_from(out, values), out))
    return type(values) is type(out) and _address(values) == _address(out)


def _address(array: Any) -> Any:
    """Return what two handles on one stored array have in common."""
    if hasattr(array, "store_path"):
        return str(array.store_path)
    return getattr(array, "id", id(array))


def _as_seen_from(out: Array, values: Array) -> Array:
    """Return `values`; if both are maps of one file, at the addresses that `out`'s map gives them.

    That array is only for comparing: it may reach outside the map.
    """
    (file, origin), (other_file, other_origin) = _mapping(out), _mapping(values)
    if file is None or file != other_file:
        return values
    moved = {"data": (values.ctypes.data - other_origin + origin, True)}
    return np.asarray(SimpleNamespace(__array_interface__=values.__array_interface__ | moved))


def _mapping(array: Array) -> tuple[str | None, int]:
    """Return the file that an array is mapped from, and the address that its first byte has."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    if not isinstance(array, np.memmap) or array.filename is None:
        return None, 0
    return os.path.realpath(array.filename), array.ctypes.data - array.offset
