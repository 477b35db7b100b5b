"""`cached_property` without Python 3.11's lock, which later releases have dropped.

That lock is shared by all instances of a class. It makes threads with different models wait for
each other, and a process that is forked while a thread holds it waits forever.
"""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Two threads may both compute the value."""

        def __init__(self, func: Callable[[Any], Any]) -> None:
            super().__init__(func)
            self.lock = nullcontext()
