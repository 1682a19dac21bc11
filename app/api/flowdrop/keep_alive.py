"""Decides when Drupal should see a poll, since only that keeps a login from expiring."""

import time
from collections import OrderedDict

# Drupal refreshes a login at most this often.
INTERVAL_SECONDS = 180


class LoginKeepAlive:
    def __init__(self) -> None:
        self._tried: OrderedDict[object, float] = OrderedDict()

    def is_due(self, login: object, login_time: int | None) -> bool:
        """Return True at most once an interval for a login that Drupal has not seen for one."""
        now = time.time()
        if login_time is None or now - login_time <= INTERVAL_SECONDS:
            return False
        while self._tried and now - next(iter(self._tried.values())) >= INTERVAL_SECONDS:
            self._tried.popitem(last=False)
        if login in self._tried:
            return False
        self._tried[login] = now
        return True
