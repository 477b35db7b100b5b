"""Share work among Python threads while BLAS is held to one.

That is twice as fast as BLAS's own threads on narrow blocks, and it parallelises NumPy's
single-threaded arithmetic too.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import TypeVar

import numpy as np

from sphering.runtime import blas

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Reserved(threading.local):
    """How many threads the current one may share work among, while it holds BLAS to one."""

    count = 0


_reserved = _Reserved()


def allowed() -> int:
    """Return how many threads the caller allows BLAS; 1 while other work has the cores."""
    return _reserved.count or blas.limit()


@contextmanager
def reserved(count: int | None = None) -> Iterator[None]:
    """Hold BLAS to one thread between calls of `share` too, which get `count` threads.

    BLAS's own threads spin for a tenth of a second after each use. Between short passes, that
    takes half of the cores from the next one.
    """
    before, _reserved.count = _reserved.count, count or allowed()
    try:
        with blas.process_limit_held(), blas.thread_limit_held():
            yield
    finally:
        _reserved.count = before


def share(
    work: Callable[[Iterator[Item]], Result],
    items: Sequence[Item],
    most: int | None = None,
    *,
    any_order: bool = False,
) -> list[Result]:
    """Split `items` into one run for each thread, and return what `work` makes of each run.

    The split is fixed, so sums repeat to the bit. With `any_order`, for work that sums nothing, a
    thread that is done takes items from the ends of the other runs. An error or Ctrl-C stops every
    thread at its next item. Floating-point warnings are off: callers check their results.
    """
    count = min(len(items), most or len(items))
    if count > 1:
        count = min(count, allowed())
    if count <= 1:
        with np.errstate(all="ignore"):
            return [work(iter(items))]
    results: dict[int, Result] = {}
    errors: list[BaseException] = []
    edges = [len(items) * index // count for index in range(count + 1)]
    runs = [deque(items[start:stop]) for start, stop in pairwise(edges)]

    def feed(index: int) -> Iterator[Item]:
        for take in [runs[index].popleft, *(other.pop for other in runs if any_order)]:
            while not errors:
                try:
                    item = take()
                except IndexError:
                    break
                yield item
        if errors:
            raise InterruptedError

    def run(index: int) -> None:
        try:
            with blas.thread_limit_held(), np.errstate(all="ignore"):
                results[index] = work(feed(index))
        except BaseException as error:
            errors.append(error)

    # Threads made for each call cost 0.1 ms, and leave no pool for a fork to inherit dead.
    others = [threading.Thread(target=run, args=(index,)) for index in range(1, count)]
    with reserved(1):
        try:
            for thread in others:
                thread.start()
            run(0)
            for thread in others:
                thread.join()
        except BaseException as error:
            errors.append(error)
            raise
    if errors:
        raise errors[0]
    return [results[index] for index in range(count)]


def spans(stop: int, step: int, start: int = 0) -> list[slice]:
    """Cut the range from `start` to `stop` into slices of `step`."""
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def even_spans(stop: int, step: int) -> list[slice]:
    """Cut the range up to `stop` into slices of at most `step` that the threads share evenly."""
    if step < stop:
        # Slices are not cut smaller just to occupy more threads: each has a fixed cost.
        count = min(allowed(), math.ceil(stop / step))
        if stop < 16 * max(2, count) * step:
            step = math.ceil(stop / (count * math.ceil(stop / (step * count))))
    return spans(stop, step)
