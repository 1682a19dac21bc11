"""Limits on the size of stored JSON, which keep one row from holding up a worker."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The key under which a published row lists the fields that were left out or cut.
OMITTED = "sidecarOmitted"

_needs_whole_rows = ContextVar("needs_whole_rows", default=False)


class PastLimit(ValueError):
    """A stored value is too large, or nested too deeply."""


class IncompleteRow(Exception):
    """A row cannot be given whole, although `whole_rows` demands that."""


def size_limit(usual: int) -> int:
    """Return the limit that is in force."""
    return sys.maxsize if _needs_whole_rows.get() else usual


def check_omitted(message: str | int | None, omitted: list[str]) -> None:
    """Raise if fields of a message were left out within `whole_rows`."""
    if omitted and _needs_whole_rows.get():
        raise IncompleteRow(
            f"Message {message} cannot be exported whole, because of its {omitted[0]}"
        )


@contextmanager
def whole_rows() -> Iterator[None]:
    """Lift the limits on size within the block. For a process that serves no one else."""
    token = _needs_whole_rows.set(True)
    try:
        yield
    finally:
        _needs_whole_rows.reset(token)
