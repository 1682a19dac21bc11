"""Deletes messages and sessions beside a live site."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import func, select

from db.connection.locking import StartOver, YieldingTransaction, retry_on_lock
from db.drupal.entities import EntityStorage, chunks
from db.layout.store import Store
from db.layout.tables import AnySelect, TableFields, in_ids

RUNNING = b"running"


class SessionRunning(Exception):
    def __init__(self, uuid: str) -> None:
        super().__init__(uuid)
        self.uuid = uuid


class SessionState(NamedTuple):
    id: int
    uuid: str
    status: bytes | None
    owner: int | None
    changed: int | None


class Activity(NamedTuple):
    messages: int = 0
    newest_time: int | None = None
    highest_id: int = 0


class SessionPart(NamedTuple):
    """Some of a session's messages. With the last part, the session's own row goes too."""

    session_id: int
    message_ids: list[int]
    is_last: bool


class Removed(NamedTuple):
    message_ids: list[int]
    session_ids: list[int]
    # The sessions that stay, because they are running or have changed.
    kept: list[SessionState]


def read_activity(store: Store, session_ids: Collection[int]) -> dict[int, Activity]:
    """Return the activity of those sessions that have messages."""
    message = TableFields(store.layout.message, "m")
    session = message["session_id"]
    statement = select(
        session, func.count(), func.max(message["timestamp"]), func.max(message["id"])
    )
    statement = statement.where(in_ids(session, session_ids)).group_by(session)
    rows = store.rows(message.using(store.layout.session_index, statement))
    return {session_id: Activity(*values) for session_id, *values in rows}


class MessageDeleter:
    """`check_cancelled` may raise, and so roll a transaction back."""

    def __init__(self, store: Store, check_cancelled: Callable[[], None]) -> None:
        self._store = store
        self._check_cancelled = check_cancelled
        self._messages = EntityStorage(store, store.layout.message)

    def delete_messages(self, ids: Sequence[int], session_ids: Collection[int]) -> int:
        """Delete all of the messages or none. Raises SessionRunning."""
        states = [self._select_states(chunk) for chunk in chunks(sorted(session_ids))]
        for statement in states:
            _require_idle(self._store.rows(statement))

        def work(transaction: YieldingTransaction) -> int:
            deleted = self._delete_messages(transaction, ids)
            # Only now, so that a writer waits for the commit alone. A shared lock keeps a turn from
            # starting, and needs no grant beyond SELECT.
            for statement in states:
                _require_idle(transaction.lock(statement, shared=True))
            self._messages.invalidate_list_tag(transaction)
            return deleted

        return retry_on_lock(self._store.database, work)

    def purge_entity_cache(self, ids: Sequence[int]) -> None:
        """Call this after the commit: Drupal may have cached a row again before it."""
        self._purge(self._messages, ids)

    def _delete_messages(self, transaction: YieldingTransaction, ids: Sequence[int]) -> int:
        self._check_cancelled()
        deleted = self._messages.delete(transaction, ids)
        self._check_cancelled()
        return deleted

    def _purge(self, storage: EntityStorage, ids: Sequence[int]) -> None:
        for chunk in chunks(ids):
            retry_on_lock(self._store.database, partial(storage.purge_entity_cache, ids=chunk))

    def _select_states(self, session_ids: Collection[int]) -> AnySelect:
        session = TableFields(self._store.layout.session, "s")
        columns = session["uuid"], session.raw("status"), session["uid"], session["changed"]
        statement = select(session["id"], *columns).where(in_ids(session["id"], session_ids))
        return session.using("PRIMARY", statement)


class SessionDeleter(MessageDeleter):
    def __init__(self, store: Store, check_cancelled: Callable[[], None]) -> None:
        super().__init__(store, check_cancelled)
        self._sessions = EntityStorage(store, store.layout.session)

    def delete_parts(
        self, parts: Sequence[SessionPart], is_wanted: Callable[[SessionState], bool]
    ) -> Removed:
        """In one transaction, delete the parts of those sessions that are idle and still wanted.

        A session that has gained a message keeps that message and its own row.
        """

        statement = self._select_states([part.session_id for part in parts])

        def to_keep(rows: Sequence[Any]) -> set[int]:
            states = map(SessionState._make, rows)
            return {state.id for state in states if state.status == RUNNING or not is_wanted(state)}

        def work(transaction: YieldingTransaction) -> Removed:
            kept = to_keep(transaction.read(statement))
            wanted = [part for part in parts if part.session_id not in kept]
            message_ids = sorted(row_id for part in wanted for row_id in part.message_ids)
            self._messages.delete(transaction, message_ids)

            # Locked only now, so that a writer on one of these sessions seldom meets us.
            states = {row[0]: SessionState(*row) for row in transaction.lock(statement)}
            if to_keep(list(states.values())) != kept:
                raise StartOver
            finished = {part.session_id for part in wanted if part.is_last} & states.keys()
            kept |= self._with_messages(transaction, finished)
            session_ids = sorted(finished - kept)
            self._sessions.delete(transaction, session_ids)
            for storage, ids in ((self._messages, message_ids), (self._sessions, session_ids)):
                if ids:
                    storage.invalidate_list_tag(transaction)
            return Removed(message_ids, session_ids, [states[n] for n in sorted(kept)])

        return retry_on_lock(self._store.database, work)

    def purge_removed(self, removed: Removed) -> None:
        """As `purge_entity_cache`, for both kinds of row."""
        self._purge(self._messages, removed.message_ids)
        self._purge(self._sessions, removed.session_ids)

    def _with_messages(
        self, transaction: YieldingTransaction, session_ids: Collection[int]
    ) -> set[int]:
        """A locking read, which also meets a message that is not committed yet."""
        message = TableFields(self._store.layout.message, "m")
        statement = select(message["session_id"]).where(in_ids(message["session_id"], session_ids))
        statement = message.using(self._store.layout.session_index, statement)
        return {row[0] for row in transaction.lock(statement, shared=True)}


def _require_idle(rows: Sequence[Any]) -> None:
    for state in map(SessionState._make, rows):
        if state.status == RUNNING:
            raise SessionRunning(state.uuid)
