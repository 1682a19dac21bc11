"""Gives a request one deadline for all its waits: in queues, for a connection, and for answers."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from db.connection.errors import DatabaseError

# Sockets take a time-out of 0 to mean something else.
_SHORTEST_WAIT = 0.001


class Deadline:
    """Applies within its `with` block. Inside another deadline's block, the outer one counts."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._started_at = time.monotonic()
        self.restarted_at = -math.inf

    @property
    def ends_at(self) -> float:
        return max(self._started_at, self.restarted_at) + self._seconds

    def __enter__(self) -> None:
        self._token = _current.set(_current.get() or self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)
current = _current.get


def time_left(limit: float = math.inf) -> float:
    """Return how long a wait may take, if its own limit is `limit` seconds."""
    deadline = _current.get()
    if deadline is None:
        return limit
    return min(limit, max(deadline.ends_at - time.monotonic(), _SHORTEST_WAIT))


def has_passed() -> bool:
    return time_left() <= _SHORTEST_WAIT


def check() -> None:
    if has_passed():
        raise DatabaseError("the request's deadline has passed")


def cancel() -> None:
    """Drop the current deadline for the rest of its block, so that others can apply."""
    _current.set(None)


@contextmanager
def suspended() -> Iterator[None]:
    """Run a block without the current deadline, which starts again afterwards."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)
        restart()


def restart(at: float | None = None) -> None:
    """Count the deadline from `at`, or from now, since the database was not what took the time."""
    if deadline := _current.get():
        deadline.restarted_at = max(deadline.restarted_at, time.monotonic() if at is None else at)
