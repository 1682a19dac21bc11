"""A semaphore that serves its waiters in order."""

import threading
from collections import deque
from collections.abc import Callable


class FairSemaphore:
    """A release hands the permit to the longest waiter.

    With `threading.Semaphore`, a busy caller takes its permit back before any waiter has run.
    """

    def __init__(self, permits: int) -> None:
        self._permits = permits
        self._waiters: deque[threading.Lock] = deque()
        self._mutex = threading.Lock()

    def acquire(
        self, timeout: float | None = None, more_time: Callable[[], float] = lambda: 0
    ) -> bool:
        """Take a permit. When the time is up, `more_time` says how much longer to stay in line."""
        with self._mutex:
            if self._permits:
                self._permits -= 1
                return True
            turn = threading.Lock()
            turn.acquire()
            self._waiters.append(turn)
        try:
            while not turn.acquire(timeout=-1 if timeout is None else timeout):
                if (timeout := more_time()) <= 0:
                    return not self._leave(turn)
        except BaseException:
            if not self._leave(turn):
                self.release()
            raise
        return True

    def try_acquire(self) -> bool:
        """Take a permit if one is free."""
        with self._mutex:
            is_free = self._permits > 0
            self._permits -= is_free
            return is_free

    def release(self) -> None:
        with self._mutex:
            if self._waiters:
                self._waiters.popleft().release()
            else:
                self._permits += 1

    def _leave(self, turn: threading.Lock) -> bool:
        """Leave the line. Returns False if the permit was handed over meanwhile."""
        with self._mutex:
            if turn not in self._waiters:
                return False
            self._waiters.remove(turn)
            return True

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
