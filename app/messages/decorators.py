"""What a service's method does when the database stalls, or its schema changes."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from db.connection.deadline import Deadline
from db.connection.errors import DatabaseError

P = ParamSpec("P")
R = TypeVar("R")

# A stalled database gives 503 within 5 s, before the proxy's own time-out of 6 s.
POLL_DEADLINE_SECONDS = 4.5


def within_deadline(work: Callable[P, R]) -> Callable[P, R]:
    """Give all the waits of each call one deadline."""

    @wraps(work)
    def limited(*args: P.args, **kwargs: P.kwargs) -> R:
        with Deadline(POLL_DEADLINE_SECONDS):
            return work(*args, **kwargs)

    return limited


def retry_after_schema_change(work: Callable[P, R]) -> Callable[P, R]:
    """Run `work` once more if it meets a dropped index or a renamed column.

    The failed statement makes the site read its layout again.
    """

    @wraps(work)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return work(*args, **kwargs)
        except DatabaseError as error:
            if not error.schema_changed:
                raise
        return work(*args, **kwargs)

    return retrying
