"""Decides when Drupal should see a poll, since only that keeps a login from expiring."""

import threading
import time
from collections.abc import Hashable

from cachetools import TTLCache

# Drupal refreshes a login at most this often.
INTERVAL_SECONDS = 180

_MAX_LOGINS = 50_000


class LoginKeepAlive:
    def __init__(self) -> None:
        self._tried: TTLCache[Hashable, bool] = TTLCache(
            _MAX_LOGINS, INTERVAL_SECONDS, lambda: time.time()
        )
        self._lock = threading.Lock()

    def is_due(self, login: Hashable, login_time: int | None) -> bool:
        """Return True at most once an interval for a login that Drupal has not seen for one."""
        if login_time is None or time.time() - login_time <= INTERVAL_SECONDS:
            return False
        with self._lock:
            if login in self._tried:
                return False
            self._tried[login] = True
        return True
