"""Lets something happen at most once an interval for each key."""

import threading
import time
from collections.abc import Hashable

from cachetools import TTLCache

_MAX_KEYS = 50_000


class Throttle:
    def __init__(self, seconds: float) -> None:
        self._recent = TTLCache[Hashable, bool](_MAX_KEYS, seconds, lambda: time.time())
        self._lock = threading.Lock()

    def admits(self, key: Hashable) -> bool:
        """Return True, unless it has for this key within the interval."""
        with self._lock:
            if key in self._recent:
                return False
            self._recent[key] = True
        return True
