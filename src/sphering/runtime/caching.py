"""Values that an immutable object works out when they are first needed, and keeps for itself."""

import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from sphering.runtime.records import values_of

Value = TypeVar("Value")

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock, so two threads may both compute the value.

        That lock is shared by all instances of a class. It makes threads with different models
        wait for each other, and a process that is forked while a thread holds it waits forever.
        """

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self.attrname, self.func(instance))


class Caching:
    """A frozen dataclass with a cache of its own, which copies and pickles leave behind."""

    @cached_property
    def cache(self) -> dict[Hashable, Any]:
        """What has been worked out from the fields."""
        return {}

    def cached(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Return `make()`, which is called only the first time that this `key` is asked for."""
        cache = self.cache
        return cache[key] if key in cache else cache.setdefault(key, make())

    def __getstate__(self) -> dict[str, Any]:
        return values_of(self)
