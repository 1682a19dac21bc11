"""Finds what `prune` and `erase` would remove."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import case, func, select

from db.flowdrop.filters import EVERY_SESSION, Criteria, HistoryFilter
from db.flowdrop.keys import ROWS_AT_ONCE
from db.layout.resolve import Layout
from db.layout.store import Store
from db.layout.tables import AnySelect, TableFields, in_ids

_SESSION_IDS_AT_ONCE = 900


class Activity(NamedTuple):
    """The count, newest time and highest row id of a session's messages."""

    messages: int = 0
    newest_time: int | None = None
    highest_id: int = 0

    def exceeds(self, earlier: "Activity") -> bool:
        """Return whether a message was added, or dated later, since `earlier` was read."""
        return any((now or 0) > (then or 0) for now, then in zip(self, earlier, strict=True))


def select_activity(layout: Layout, session_ids: Collection[int], above_id: int = 0) -> AnySelect:
    """Select the messages above a row id, for `to_activity`."""
    message = TableFields(layout.message, "m")
    session, row_id = message["session_id"], message["id"]
    statement = select(session, func.count(), func.max(message["timestamp"]), func.max(row_id))
    statement = statement.where(in_ids(session, session_ids), row_id > above_id).group_by(session)
    return message.using(layout.session_index, statement)


def to_activity(rows: Sequence[Any]) -> dict[int, Activity]:
    """Return the activity of those sessions that have messages."""
    return {session_id: Activity(*values) for session_id, *values in rows}


def read_activity(store: Store, session_ids: Collection[int]) -> dict[int, Activity]:
    return to_activity(store.rows(select_activity(store.layout, session_ids)))


def read_message_ids(store: Store, session_ids: Collection[int]) -> list[int]:
    message = TableFields(store.layout.message, "m")
    statement = select(message["id"]).where(in_ids(message["session_id"], session_ids))
    return [row[0] for row in store.rows(message.using(store.layout.session_index, statement))]


def read_orphans(store: Store, before: int) -> Iterator[dict[int, int | None]]:
    """Yield batches of the earlier messages that have no session, as row id and session id."""
    earlier = Criteria(EVERY_SESSION, HistoryFilter(last_second=before - 1))
    message = TableFields(store.layout.message, "m")
    row_id, session = message["id"], message["session_id"]
    statement = select(row_id, session).where(*earlier.on_message(message)).order_by(row_id)
    statement = message.using(store.layout.session_index, statement.limit(ROWS_AT_ONCE))
    missing = (in_ids(session, session_ids) for session_ids in _missing_sessions(store))
    for has_no_session in chain(missing, [session.is_(None)]):
        after = 0
        while rows := store.rows(statement.where(has_no_session, row_id > after)):
            yield dict(rows)
            after = rows[-1][0]


def _missing_sessions(store: Store) -> Iterator[list[int]]:
    """Yield the session ids that messages name and no session has. It reads only indexes."""
    message = TableFields(store.layout.message, "m")
    session = TableFields(store.layout.session, "s")
    named = select(message["session_id"]).group_by(message["session_id"])
    named = message.using(store.layout.session_index, named.order_by(message["session_id"]))
    after = -1
    while after is not None:
        step = named.where(message["session_id"] > after).limit(_SESSION_IDS_AT_ONCE).subquery()
        (session_id,) = step.c
        missing = func.group_concat(case((session["id"].is_(None), session_id)))
        joined = step.outerjoin(session.table, session["id"] == session_id)
        ((after, listed),) = store.rows(select(func.max(session_id), missing).select_from(joined))
        if listed:
            yield list(map(int, listed.split(",")))
