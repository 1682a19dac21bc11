"""A semaphore that serves its waiters in order."""

import threading
import time
from collections import deque
from collections.abc import Callable

_CHECK_SECONDS = 0.25


class FairSemaphore:
    """A release hands the permit to the longest waiter.

    With `threading.Semaphore`, a busy caller takes its permit back before any waiter has run.
    """

    def __init__(self, permits: int) -> None:
        self._permits = permits
        self._waiters: deque[threading.Lock] = deque()
        self._mutex = threading.Lock()

    def acquire(self, timeout: float = -1, is_cancelled: Callable[[], bool] | None = None) -> bool:
        """Take a permit, unless the time is up or `is_cancelled` turns true first."""
        with self._mutex:
            if self._permits:
                self._permits -= 1
                return True
            if timeout == 0:
                return False
            waiter = threading.Lock()
            waiter.acquire()
            self._waiters.append(waiter)
        try:
            return _wait(waiter, timeout, is_cancelled) or not self._withdraw(waiter)
        except BaseException:
            if not self._withdraw(waiter):
                self.release()
            raise

    def release(self) -> None:
        with self._mutex:
            if self._waiters:
                self._waiters.popleft().release()
            else:
                self._permits += 1

    def _withdraw(self, waiter: threading.Lock) -> bool:
        """Stop waiting. Returns False if the waiter was given a permit meanwhile."""
        with self._mutex:
            if waiter not in self._waiters:
                return False
            self._waiters.remove(waiter)
            return True

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


def _wait(waiter: threading.Lock, timeout: float, is_cancelled: Callable[[], bool] | None) -> bool:
    if is_cancelled is None:
        return waiter.acquire(timeout=timeout)
    ends_at = time.monotonic() + timeout
    while (seconds := ends_at - time.monotonic()) > 0 and not is_cancelled():
        if waiter.acquire(timeout=min(seconds, _CHECK_SECONDS)):
            return True
    return False
