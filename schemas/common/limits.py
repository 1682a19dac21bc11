"""Limits on the size of stored JSON, which keep one row from holding up a worker."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_are_lifted = ContextVar("size_limits_are_lifted", default=False)


def size_limit(usual: int) -> int:
    """Return the limit that is in force."""
    return sys.maxsize if _are_lifted.get() else usual


@contextmanager
def without_size_limits() -> Iterator[None]:
    """Read rows whole within the block. For a process that serves no one else."""
    token = _are_lifted.set(True)
    try:
        yield
    finally:
        _are_lifted.reset(token)
