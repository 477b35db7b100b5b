"""Temporary folders that can be removed on Windows too, which keeps a file while it is open."""

import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new folder, and remove it afterwards. A failure to do so hides no result or error."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            yield Path(folder)
        except BaseException as error:
            # The frames of a parser that failed still hold its file open.
            traceback.clear_frames(error.__traceback__)
            raise
