"""A cache that empties itself even on an idle worker, so that erased text does not linger."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import TTLCache

from db.connection.pool import run_later

T = TypeVar("T")

LIFETIME_SECONDS = 60


class ExpiringCache(Generic[T]):
    """A TTLCache drops expired entries only when it is next used, so a timer does that too."""

    def __init__(self, max_size: int) -> None:
        self._entries: TTLCache[Hashable, tuple[int, T]] = TTLCache(
            max_size, LIFETIME_SECONDS, getsizeof=itemgetter(0)
        )
        self._lock = threading.Lock()
        self._has_timer = False

    def get(self, key: Hashable, size: int, make: Callable[[], T]) -> T:
        """Return the value for `key`. If there is none, `make` it, and count it as `size`."""
        with self._lock, suppress(KeyError):
            return self._entries[key][1]
        value = make()
        with self._lock:
            self._entries[key] = size, value
            had_timer, self._has_timer = self._has_timer, True
        if not had_timer:
            run_later(LIFETIME_SECONDS, self._expire)
        return value

    def _expire(self) -> None:
        with self._lock:
            self._entries.expire()
            self._has_timer = has_entries = bool(self._entries)
        if has_entries:
            run_later(LIFETIME_SECONDS, self._expire)
