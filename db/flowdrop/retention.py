"""Reads what decides whether a session may be deleted: its state, its activity and its owner."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import ColumnElement, case, exists, func, select

from db.drupal.entities import read_in_chunks
from db.flowdrop.filters import Criteria
from db.layout.store import Read, Store
from db.layout.tables import ZERO, AnySelect, TableFields, core_table, in_list

SESSIONS_AT_ONCE = 200
# Stands for the session of a message that names none.
_NO_SESSION = -1


class SessionState(NamedTuple):
    id: int
    uuid: str
    status: bytes | None
    owner: int | None
    workflow: bytes | None
    changed: int | None

    @property
    def is_running(self) -> bool:
        return self.status == b"running"


class Activity(NamedTuple):
    """The count, newest time and highest row id of a session's messages."""

    messages: int = 0
    newest_time: int | None = None
    highest_id: int = 0

    def exceeds(self, earlier: "Activity") -> bool:
        """Return whether a message was added, or dated later, since `earlier` was read."""
        return any((now or 0) > (then or 0) for now, then in zip(self, earlier, strict=True))


class SelectedSession(NamedTuple):
    """A session as it was when it was selected."""

    state: SessionState
    activity: Activity

    def is_silent_since(self, second: int) -> bool:
        """Return whether its last activity is earlier. If it has no time at all, it is not."""
        times = [t for t in (self.state.changed, self.activity.newest_time) if t is not None]
        return bool(times) and max(times) < second


def read_states(store: Store, criteria: Criteria) -> Iterator[list[SessionState]]:
    """Yield the sessions that meet the criteria, in groups."""
    session = TableFields(store.layout.session, "s")
    statement = _states(session).where(*criteria.on_session(session)).order_by(session["id"])
    after = -1
    while rows := store.rows(statement.where(session["id"] > after).limit(SESSIONS_AT_ONCE)):
        yield list(map(SessionState._make, rows))
        after = rows[-1][0]


def read_states_by_id(read: Read, store: Store, session_ids: Iterable[int]) -> list[SessionState]:
    session = TableFields(store.layout.session, "s")
    statement = session.using("PRIMARY", _states(session))
    return list(
        map(SessionState._make, read_in_chunks(read, statement, session["id"], session_ids))
    )


def existing_sessions(read: Read, store: Store, session_ids: Iterable[int]) -> set[int]:
    return {state.id for state in read_states_by_id(read, store, session_ids)}


def with_activity(read: Read, store: Store, states: list[SessionState]) -> list[SelectedSession]:
    message = TableFields(store.layout.message, "m")
    session = message["session_id"]
    values = func.count(), func.max(message["timestamp"]), func.max(message["id"])
    statement = message.using(
        store.layout.session_index, select(session, *values).group_by(session)
    )
    rows = read_in_chunks(read, statement, session, (state.id for state in states))
    activities = {session_id: Activity(*activity) for session_id, *activity in rows}
    return [SelectedSession(state, activities.get(state.id, Activity())) for state in states]


def read_first_roles(
    read: Read, store: Store, session_ids: Iterable[int], above_id: int
) -> dict[int, bytes | None]:
    """Return the sessions with a message above a row id, each with the first such one's role."""
    message = TableFields(store.layout.message, "m")
    session = message["session_id"]
    # The sum keeps the id out of the index range. At the end of each session's range, a locking
    # read would go on over all the rows that its transaction has deleted.
    is_above = message["id"] + ZERO > above_id
    statement = select(message["id"], session, message.raw("role")).where(is_above)
    statement = message.using(store.layout.session_index, statement)
    rows = sorted(read_in_chunks(read, statement, session, session_ids), reverse=True)
    return {session_id: role for _, session_id, role in rows}


def read_message_ids(
    read: Read,
    store: Store,
    session_ids: Collection[int],
    before: int | None = None,
    among: Collection[int] | None = None,
) -> set[int]:
    """Return these sessions' messages: only those before a time, or among some ids, if given."""
    message = TableFields(store.layout.message, "m")
    session = message["session_id"]
    has_session = session.is_(None) if _NO_SESSION in session_ids else in_list(session, session_ids)
    statement = select(message["id"]).where(has_session)
    if before is not None:
        statement = statement.where(message["timestamp"] < before)
    if among is None:
        return {row[0] for row in read(message.using(store.layout.session_index, statement))}
    return {row[0] for row in read_in_chunks(read, statement, message["id"], among)}


def read_earlier_messages(
    store: Store, selected: SelectedSession, size: int
) -> Iterator[list[int]]:
    """Yield a session's messages in lists of this size, but not the newest, which date it."""
    message = TableFields(store.layout.message, "m")
    row_id, (_, newest_time, highest_id) = message["id"], selected.activity
    statement = select(row_id, message["timestamp"]).order_by(row_id).limit(size)
    statement = statement.where(message["session_id"] == selected.state.id, row_id <= highest_id)
    statement = message.using(store.layout.session_index, statement)
    after, newest_id = -1, None
    while rows := store.rows(statement.where(row_id > after)):
        newest_id = newest_id or next((n for n, time in rows if time == newest_time), None)
        yield [n for n, _ in rows if n != newest_id]
        after = rows[-1][0]


def read_missing_sessions(store: Store) -> Iterator[list[int]]:
    """Yield the session ids that messages name and no session has. It reads only indexes."""
    message = TableFields(store.layout.message, "m")
    session = TableFields(store.layout.session, "s")
    named = select(message["session_id"]).group_by(message["session_id"])
    named = message.using(store.layout.session_index, named.order_by(message["session_id"]))
    after = -1
    while after is not None:
        step = named.where(message["session_id"] > after).limit(SESSIONS_AT_ONCE).subquery()
        (session_id,) = step.c
        missing = func.group_concat(case((session["id"].is_(None), session_id)))
        joined = step.outerjoin(session.table, session["id"] == session_id)
        ((after, listed),) = store.rows(select(func.max(session_id), missing).select_from(joined))
        if listed:
            yield list(map(int, listed.split(",")))
    yield [_NO_SESSION]


def sessions_of_deleted_users(store: Store, states: list[SessionState]) -> list[SessionState]:
    """Return those sessions whose owner has no account.

    One statement reads the session and the account, so a lagging replica misses neither.
    """
    session = TableFields(store.layout.session, "s")
    statement = select(session["id"], session["uid"]).where(
        in_list(session["id"], (state.id for state in states)), _owner_is_deleted(store, session)
    )
    owners: dict[int, int] = dict(store.rows(statement))
    return [state for state in states if state.id in owners and owners[state.id] == state.owner]


def count_sessions_of_deleted_users(store: Store) -> int:
    session = TableFields(store.layout.session, "s")
    statement = select(func.count(session["id"])).where(_owner_is_deleted(store, session))
    return int(store.rows(statement)[0][0])


def _owner_is_deleted(store: Store, session: TableFields) -> ColumnElement[bool]:
    user = core_table(store.layout.prefix, "users_field_data")
    account = select(user.c.uid).where(user.c.uid == session["uid"])
    return (session["uid"] > ZERO) & ~exists(account)


def _states(session: TableFields) -> AnySelect:
    columns = session.raw("status"), session["uid"], session.raw("workflow_id"), session["changed"]
    return select(session["id"], session["uuid"], *columns)
