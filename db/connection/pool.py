"""A bounded connection pool that serves its waiters in order.

SQLAlchemy's own pool lets a busy caller overtake the waiters, keeps idle connections for good,
and fails a request when the server refuses one more connection although others are working.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakSet

from sqlalchemy import Engine

from db.connection import deadline
from db.connection.errors import DRIVER_ERRORS, DatabaseError, translate
from db.connection.mysql import READ_ONLY_QUERY, says_read_only
from db.connection.semaphore import FairSemaphore

IDLE_SECONDS = 3.0
READ_ONLY_CHECK_SECONDS = 3.0
# How long after it last saw a writable server a pool goes on looking for the new primary.
FAILOVER_SECONDS = 600.0
# Firewalls drop idle connections without telling either end.
_MAX_AGE_SECONDS = 240.0
_REFUSED_PAUSE_SECONDS = 0.1
# A connection that was closed while idle fails at once. A slower failure is an outage.
_OUTAGE_SECONDS = 1.0


class PooledConnection:
    def __init__(self, engine: Engine) -> None:
        self.connection = engine.connect()
        self.driver: Any = self.connection.connection.driver_connection
        self.opened = self.checked = self.used = time.monotonic()

    def is_read_only(self) -> bool:
        if self.connection.dialect.name == "sqlite":
            return False
        return says_read_only(self.connection.exec_driver_sql(READ_ONLY_QUERY).one())

    def close(self) -> None:
        self.connection.invalidate()  # No rollback: its last answer may be half read.
        self.connection.close()


class Pool:
    _all: ClassVar[WeakSet["Pool"]] = WeakSet()

    def __init__(self, engine: Engine, size: int, wait: float, writes: bool) -> None:
        self._engine = engine
        self._wait = wait
        self._writes = writes
        self._permits = FairSemaphore(size)
        self._idle: deque[PooledConnection] = deque()
        self._open: set[PooledConnection] = set()
        self._last_writable = float("-inf")
        self._reaper: threading.Timer | None = None
        self._all.add(self)

    def acquire(self) -> PooledConnection:
        started = time.monotonic()
        deadline.check()
        while self._permits.acquire(deadline.time_left(self._wait)):
            try:
                return self._take_idle() or self._connect()
            except DRIVER_ERRORS as driver_error:
                error = translate(driver_error)
                self._back_off(error)
                is_late = deadline.has_passed() or time.monotonic() - started > self._wait
                if is_late or not error.too_many_connections:
                    raise error from None
            except BaseException:
                self._permits.release()
                raise
        raise DatabaseError("every pooled connection is busy")

    def release(self, pooled: PooledConnection) -> None:
        pooled.used = time.monotonic()
        self._idle.append(pooled)
        self._permits.release()
        if self._reaper is None:
            self._schedule_reaper()

    def discard(self, pooled: PooledConnection) -> None:
        self._permits.release()
        self._close(pooled)

    def close_idle(self, seconds: float = -1.0) -> None:
        """Close the connections that have been idle for longer than `seconds`."""
        with suppress(IndexError):
            while time.monotonic() - self._idle[0].used > seconds:
                self._close(self._idle.popleft())

    def close(self) -> None:
        if self._reaper:
            self._reaper.cancel()
            self._reaper = None
        self.close_idle()

    def _take_idle(self) -> PooledConnection | None:
        with suppress(IndexError):
            while not self._is_usable(pooled := self._idle.pop()):
                self._close(pooled)
            return pooled
        return None

    def _is_usable(self, pooled: PooledConnection) -> bool:
        """Return whether to reuse the connection. Drop it if its server became read-only."""
        now = time.monotonic()
        if now - pooled.checked < READ_ONLY_CHECK_SECONDS and not self._writes:
            return True
        if now - pooled.opened > _MAX_AGE_SECONDS:
            return False
        try:
            is_writable = self._check_writable(pooled)
        except DRIVER_ERRORS:
            if time.monotonic() - now > _OUTAGE_SECONDS:
                raise
            return False
        return is_writable or not (self._writes or now - self._last_writable < FAILOVER_SECONDS)

    def _check_writable(self, pooled: PooledConnection) -> bool:
        """Ask whether the server takes writes. A connection that cannot tell is closed."""
        pooled.checked = time.monotonic()
        try:
            if pooled.is_read_only():
                return False
        except BaseException:
            self._close(pooled)
            raise
        self._last_writable = pooled.checked
        return True

    def _connect(self) -> PooledConnection:
        pooled = PooledConnection(self._engine)
        self._open.add(pooled)
        self._check_writable(pooled)
        return pooled

    def _back_off(self, error: DatabaseError) -> None:
        """Give up a permit that yielded no connection. If the server is full, shrink for a time."""
        if error.too_many_connections and self._open:
            run_later(IDLE_SECONDS, self._permits.release)
            return
        try:
            if error.too_many_connections:
                for pool in list(self._all):
                    pool.close_idle()
                time.sleep(_REFUSED_PAUSE_SECONDS)
        finally:
            self._permits.release()

    def _close(self, pooled: PooledConnection) -> None:
        if pooled in self._open:
            self._open.discard(pooled)
            pooled.close()

    def _schedule_reaper(self) -> None:
        def reap() -> None:
            self.close_idle(IDLE_SECONDS)
            self._reaper = None
            if self._idle:
                self._schedule_reaper()

        self._reaper = run_later(IDLE_SECONDS / 3, reap)


def run_later(seconds: float, action: Callable[[], object]) -> threading.Timer:
    """Start a timer that does not keep the process from exiting."""
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
