"""When a pass is shared among Python's threads, and when it is left to BLAS's.

The two do not mix. BLAS's threads spin for a tenth of a second after each use, and Python's then
get no more done than one would. So work takes one kind throughout, wherever that is nearly as good.
"""

from contextlib import AbstractContextManager, nullcontext

from sphering.runtime import threads, tuning


def is_brief(rows: int, width: int) -> bool:
    """Tell whether a pass ends too soon to start threads for."""
    return rows <= tuning.current.brief_rows and rows * width <= tuning.current.brief_cells


def has_own_sums(side: int, length: int) -> bool:
    """Tell whether each thread should sum its own `side` × `side` products of `length` terms."""
    # With fewer terms, those sums cost more to make than they save.
    return side <= tuning.current.own_sums_width and length >= 3 * side


def is_mostly_product(rows: int, inputs: int, outputs: int) -> bool:
    """Tell whether a dense map of these rows is best left to BLAS's threads."""
    is_deep = min(inputs, outputs) >= tuning.current.deep_map_width
    return is_deep and rows * inputs * outputs <= tuning.current.spinning_work


def between_passes(rows: int, width: int) -> AbstractContextManager[None]:
    """Keep BLAS's threads asleep, where they would take more from the next pass than they give."""
    is_unthreaded = min(rows, width) in tuning.current.unthreaded_sizes
    return threads.reserved() if is_unthreaded and not is_brief(rows, width) else nullcontext()
