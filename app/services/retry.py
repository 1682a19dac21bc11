"""Survives a change to the database's schema."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from db.connection.errors import DatabaseError

P = ParamSpec("P")
R = TypeVar("R")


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
