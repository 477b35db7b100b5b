"""When a pass is shared among Python's threads, and when it is left to BLAS's.

The two do not mix. BLAS's threads spin for a tenth of a second after each use, and Python's then
get no more done than one would. So work takes one kind throughout, wherever that is nearly as good.
"""

from contextlib import AbstractContextManager, nullcontext

from sphering.core import threads

# A pass over up to this many rows and cells takes a few milliseconds, and a thread a tenth of one.
_BRIEF_ROWS = 2**14
BRIEF_CELLS = 2**20

# Past this width each thread's own d × d sums take too much memory, and BLAS scales well alone.
OWN_SUMS_WIDTH = 1536

# With fewer terms than this many times their width, those sums cost more to make than they save.
_OWN_SUMS_LENGTH = 3

# With this many outputs, products are nine tenths of a transform, so BLAS's threads do nearly as
# well as Python's. Up to this many multiplications, that loses less than their spinning would.
_DEEP_MAP, _SPINNING_WORK = 256, 2**36

# A decomposition of such a size wakes BLAS's threads, and gains under a fifth from them.
_CALM_SIDES = range(26, 401)


def is_brief(rows: int, width: int) -> bool:
    """Tell whether a pass ends too soon to start threads for."""
    return rows <= _BRIEF_ROWS and rows * width <= BRIEF_CELLS


def has_own_sums(side: int, length: int) -> bool:
    """Tell whether each thread should sum its own `side` × `side` products of `length` terms."""
    return side <= OWN_SUMS_WIDTH and length >= _OWN_SUMS_LENGTH * side


def is_mostly_product(rows: int, inputs: int, outputs: int) -> bool:
    """Tell whether a dense map of these rows is best left to BLAS's threads."""
    return min(inputs, outputs) >= _DEEP_MAP and rows * inputs * outputs <= _SPINNING_WORK


def between_passes(rows: int, width: int) -> AbstractContextManager[None]:
    """Keep BLAS's threads asleep, where they would take more from the next pass than they give."""
    is_calm = min(rows, width) in _CALM_SIDES and not is_brief(rows, width)
    return threads.reserved() if is_calm else nullcontext()
