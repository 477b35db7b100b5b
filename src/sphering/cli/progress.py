"""Show on a terminal how many rows a long pass has covered."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from sphering.files.tables import Batch

_PATIENCE = 0.5
"""Seconds before anything is shown, so that a quick job neither flickers nor waits for Rich."""


@contextmanager
def counting(activity: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each batch's count of rows."""
    start, done, bar = time.monotonic(), 0, None

    def advance(rows: int) -> None:
        nonlocal done, bar
        done += rows
        if bar is None and time.monotonic() - start > _PATIENCE and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress

            columns = activity, BarColumn(), "{task.completed:,} rows"
            # Standard output may be carrying the table.
            bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            stack.enter_context(bar).add_task(activity, total=total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance


def counted(batches: Iterable[Batch], advance: Callable[[int], None]) -> Iterator[Batch]:
    """Pass `batches` on, and report each."""
    for batch in batches:
        yield batch
        advance(len(batch.values))
