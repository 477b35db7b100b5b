"""The command line: thin commands over `sphering.model` and `sphering.files`."""

import gc
import signal
import sys
from types import FrameType
from typing import NoReturn


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its status."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    # Imports take most of a small job's time, and make many objects but no garbage.
    gc.disable()
    from sphering.cli.app import run

    gc.freeze()
    gc.enable()
    sys.exit(run(sys.argv[1:]))


def _stop(number: int, frame: FrameType | None) -> NoReturn:
    """Unwind, so that unfinished files are removed, and exit as a shell expects of a signal."""
    print("sphering: Stopped.", file=sys.stderr)
    sys.exit(128 + number)
