"""Gives a request one deadline for all its waits: in a queue, for a connection, and for answers."""

import math
import time
from contextvars import ContextVar

from db.connection.errors import DatabaseError

# A time-out of 0 would make a socket non-blocking.
_SHORTEST_WAIT = 0.001

_ends_at = ContextVar("deadline", default=math.inf)


class Deadline:
    """Applies within its `with` block, in place of any other. Nothing extends it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        self._token = _ends_at.set(time.monotonic() + self._seconds)

    def __exit__(self, *_: object) -> None:
        _ends_at.reset(self._token)


def time_left(limit: float = math.inf) -> float:
    """Return how long a wait may take, if its own limit is `limit` seconds."""
    return min(limit, max(_ends_at.get() - time.monotonic(), _SHORTEST_WAIT))


def has_passed() -> bool:
    return time_left() <= _SHORTEST_WAIT


def check() -> None:
    if has_passed():
        raise DatabaseError("the request's deadline has passed")
