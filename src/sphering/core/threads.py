"""Share work among Python threads while BLAS is held to one.

That is twice as fast as BLAS's own threads on narrow blocks, and it spreads NumPy's
single-threaded arithmetic too. The BLAS limit belongs to the whole process, so its holders are
counted: the first sets it and the last restores it. Some libraries have a limit for each thread
instead, which each thread sets and restores for itself.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Hold:
    """The process's hold on the BLAS thread limit."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limits: list[int] = []

    @contextmanager
    def taken(self) -> Iterator[None]:
        try:
            with self.lock:
                self.holders += 1
                if self.holders == 1:
                    self.limits = [library.num_threads for library in _libraries(own=False)]
                    self.set([1] * len(self.limits))
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    self.set(self.limits)

    def set(self, limits: list[int]) -> None:
        for library, limit in zip(_libraries(own=False), limits, strict=False):
            library.set_num_threads(limit)
            if library.internal_api == "openblas":
                # Until then threadpoolctl ignores other threads, and one may be the last holder.
                library.clear_controlling_thread()

    def after_fork(self) -> None:
        """Let go in a child process, which has none of the threads that held on."""
        if self.holders:
            self.set(self.limits)
        self.lock, self.holders = threading.Lock(), 0


_hold = _Hold()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hold.after_fork)


@cache
def _all_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _libraries(*, own: bool) -> list[Any]:
    """Return the libraries whose limit is each thread's own, or those whose limit is not."""

    def has_own(library: Any) -> bool:
        name = library.internal_api
        return name == "mkl" or (name == "openblas" and library.threading_layer == "openmp")

    return [library for library in _all_libraries() if has_own(library) == own]


@contextmanager
def _own_hold() -> Iterator[None]:
    """Hold this thread's own limits to one."""
    limits = [(library, library.num_threads) for library in _libraries(own=True)]
    try:
        for library, _ in limits:
            library.set_num_threads(1)
        yield
    finally:
        for library, limit in limits:
            library.set_num_threads(limit)


class _Reserved(threading.local):
    """How many threads the current one may share work among, while it holds BLAS to one."""

    count = 0


_reserved = _Reserved()


def allowed() -> int:
    """Return how many threads the caller allows BLAS; 1 while other work has the cores."""
    if _reserved.count:
        return _reserved.count
    return max(1, min((each.num_threads for each in _all_libraries()), default=1))


@contextmanager
def reserved(count: int | None = None) -> Iterator[None]:
    """Hold BLAS to one thread between calls of `share` too, which get `count` threads.

    BLAS's own threads spin for a tenth of a second after each use. Between short passes, that
    takes half of the cores from the next one.
    """
    before, _reserved.count = _reserved.count, count or allowed()
    try:
        with _hold.taken(), _own_hold():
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
            with _own_hold(), np.errstate(all="ignore"):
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
    if step < stop < 32 * step:
        rounds = math.ceil(stop / (step * allowed()))
        step = math.ceil(stop / (rounds * allowed()))
    return spans(stop, step)
