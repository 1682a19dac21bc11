"""Counts messages by day and workflow, in steps of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, case, func, literal_column, select

from db.flowdrop.feedback import may_have_feedback
from db.flowdrop.filters import Criteria
from db.flowdrop.history import SESSIONS_AT_ONCE, read_sessions
from db.layout.store import Store
from db.layout.tables import ONE, TableFields, in_ids

STEP_ROWS = 100_000

_DAY = 86400


class UsageCell(NamedTuple):
    """One workflow's share of one day. A day and workflow can have several cells."""

    day: int
    workflow: bytes
    questions: int
    replies: int
    failed: int
    session_ids: set[int]
    owners: set[int]
    # The replies whose metadata may hold a rating.
    rated_ids: set[int]


def read_usage(store: Store, criteria: Criteria, day_starts: Sequence[int]) -> Iterator[UsageCell]:
    """`day_starts` has the first second of each day, and of the day after the last."""
    message = TableFields(store.layout.message, "m")
    session = TableFields(store.layout.session, "s")
    role, time = message.raw("role"), message["timestamp"]
    is_reply = role == b"assistant"
    groups = (
        message["session_id"],
        _day_number(store, time, day_starts),
        case((is_reply & may_have_feedback(message), message["id"])),
    )
    # Labels that no column of a site is likely to have, since GROUP BY would prefer the column.
    keys = [column.label(f"usage_key_{n}") for n, column in enumerate(groups)]
    kinds = (role == b"user", is_reply, message.raw("status") == b"failed")
    counts = (func.count(case((kind, ONE))).label(f"count_{n}") for n, kind in enumerate(kinds))
    by_session = select(*keys, *counts).where(time >= day_starts[0], time < day_starts[-1])
    by_session = by_session.where(*criteria.on_message(message))

    for index, step in _steps(store, message, criteria):
        inner = message.using(index, by_session.where(step))
        inner_rows = inner.group_by(*(literal_column(key.name) for key in keys)).subquery("u")
        session_id, day, rated_id, *sums = inner_rows.c
        workflow = session.raw("workflow_id")
        lists = (func.group_concat(column) for column in (session_id, session["uid"], rated_id))
        statement = (
            select(day, workflow, *map(func.sum, sums), *lists)
            .join_from(inner_rows, session.table, session["id"] == session_id)
            .where(*criteria.on_session(session))
            .group_by(day, workflow)
        )
        for row in store.rows(statement):
            yield UsageCell._make(
                (int(row[0]), row[1], *map(int, row[2:5]), *map(_numbers, row[5:]))
            )


def _steps(
    store: Store, message: TableFields, criteria: Criteria
) -> Iterator[tuple[str | None, ColumnElement[bool]]]:
    """Yield an index and a condition for each step. Drupal has no index by time."""
    row_id = message["id"]
    wanted = criteria.filter
    if criteria.scope.owners is not None or wanted.owner is not None or wanted.session_uuid:
        ids = (session.id for session in read_sessions(store, criteria))
        while group := list(islice(ids, SESSIONS_AT_ONCE)):
            yield store.layout.session_index, in_ids(message["session_id"], group)
        return
    start = 0
    while (start := store.rows(select(func.min(row_id)).where(row_id >= start))[0][0]) is not None:
        yield "PRIMARY", row_id.between(start, start + STEP_ROWS - 1)
        start += STEP_ROWS


def _day_number(
    store: Store, time: ColumnElement[Any], day_starts: Sequence[int]
) -> ColumnElement[Any]:
    """Divide by 24 hours, anew after each day on which the clocks change.

    CONVERT_TZ would give NULL on a server without time zone tables.
    """
    divided_by = "/" if store.database.is_sqlite else "DIV"
    branches: list[tuple[ColumnElement[bool], Any]] = []
    first = 0
    for day, (start, end) in enumerate(pairwise(day_starts)):
        if end - start != _DAY or end == day_starts[-1]:
            days = (time - day_starts[first]).self_group().op(divided_by, return_type=Integer)(_DAY)
            branches += (time < start, days + first), (time < end, day)
            first = day + 1
    return case(*branches)


def _numbers(joined: str | None) -> set[int]:
    return set(map(int, joined.split(","))) if joined else set()
