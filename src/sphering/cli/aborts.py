"""Keep a decoder's last words from the user, and say instead what they mean.

Polars trusts the sizes in a file. Where they are damaged it may panic, which prints a Rust
backtrace before Python gets an exception, or ask for more memory than there is, which aborts the
process. Decoding in a child process would contain both, but takes half as long again.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

from sphering.cli.failures import FAILED, printable

# Python's own handlers run too late: `abort` ends the process as soon as C's handler returns.
_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int)
_set_handler = ctypes.PYFUNCTYPE(_Handler, ctypes.c_int, _Handler)(
    ("PyOS_setsig", ctypes.pythonapi)
)


@contextmanager
def explaining_aborts(message: str) -> Iterator[None]:
    """Silence what compiled code prints and, if it aborts, fail with `message`."""
    if sys.__stderr__ is None:  # It was closed, and its number may now be another file's.
        yield
        return
    with os.fdopen(os.dup(2), "w", 1, errors="backslashreplace") as errors, redirect_stderr(errors):

        def fail(number: int) -> None:
            print(f"sphering: {printable(message)}", file=errors)
            os._exit(FAILED)

        handler = _Handler(fail)
        previous = _set_handler(signal.SIGABRT, handler)
        try:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(errors.fileno(), 2)
            _set_handler(signal.SIGABRT, previous)
