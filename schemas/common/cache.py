"""A cache of pure functions' results that empties itself, so that erased text does not linger."""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

LIFETIME_SECONDS = 120


def expiring_cache(function: Callable[..., T], size: int) -> Callable[..., T]:
    """Return `function` with a cache that is emptied within LIFETIME_SECONDS of any new entry.

    A TTLCache would keep expired entries until its next use, which an idle worker may never make.
    """
    # No lock: a race only starts a second timer, and under gevent a failed acquire is slow.
    is_scheduled = False

    def clear() -> None:
        nonlocal is_scheduled
        is_scheduled = False
        cached.cache_clear()

    @lru_cache(size)
    def cached(*arguments: Hashable) -> T:
        nonlocal is_scheduled
        result = function(*arguments)
        if not is_scheduled:
            is_scheduled = True
            timer = threading.Timer(LIFETIME_SECONDS, clear)
            timer.daemon = True
            timer.start()
        return result

    return cached
